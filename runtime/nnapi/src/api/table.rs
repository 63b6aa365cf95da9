//! The table through which Android drives a support library.

use super::FEATURE_LEVEL_5;
use super::compilation::*;
use super::device::*;
use super::event::*;
use super::execution::*;
use super::memory::*;
use super::model::*;

/// `NnApiSLDriverImplFL5`.
#[repr(C)]
pub struct Table {
    feature_level: i64,
    functions: [*const (); 78],
}

// SAFETY: it holds only the addresses of functions.
unsafe impl Sync for Table {}

/// The order is the ABI's: the API's functions by name, and then the support library's own.
static TABLE: Table = Table {
    feature_level: FEATURE_LEVEL_5,
    functions: [
        ANeuralNetworksBurst_create as _,
        ANeuralNetworksBurst_free as _,
        ANeuralNetworksCompilation_createForDevices as _,
        ANeuralNetworksCompilation_finish as _,
        ANeuralNetworksCompilation_free as _,
        ANeuralNetworksCompilation_getPreferredMemoryAlignmentForInput as _,
        ANeuralNetworksCompilation_getPreferredMemoryAlignmentForOutput as _,
        ANeuralNetworksCompilation_getPreferredMemoryPaddingForInput as _,
        ANeuralNetworksCompilation_getPreferredMemoryPaddingForOutput as _,
        ANeuralNetworksCompilation_setCaching as _,
        ANeuralNetworksCompilation_setPreference as _,
        ANeuralNetworksCompilation_setPriority as _,
        ANeuralNetworksCompilation_setTimeout as _,
        ANeuralNetworksDevice_getExtensionSupport as _,
        ANeuralNetworksDevice_getFeatureLevel as _,
        ANeuralNetworksDevice_getName as _,
        ANeuralNetworksDevice_getType as _,
        ANeuralNetworksDevice_getVersion as _,
        ANeuralNetworksDevice_wait as _,
        ANeuralNetworksEvent_createFromSyncFenceFd as _,
        ANeuralNetworksEvent_free as _,
        ANeuralNetworksEvent_getSyncFenceFd as _,
        ANeuralNetworksEvent_wait as _,
        ANeuralNetworksExecution_burstCompute as _,
        ANeuralNetworksExecution_compute as _,
        ANeuralNetworksExecution_create as _,
        ANeuralNetworksExecution_enableInputAndOutputPadding as _,
        ANeuralNetworksExecution_free as _,
        ANeuralNetworksExecution_getDuration as _,
        ANeuralNetworksExecution_getOutputOperandDimensions as _,
        ANeuralNetworksExecution_getOutputOperandRank as _,
        ANeuralNetworksExecution_setInput as _,
        ANeuralNetworksExecution_setInputFromMemory as _,
        ANeuralNetworksExecution_setLoopTimeout as _,
        ANeuralNetworksExecution_setMeasureTiming as _,
        ANeuralNetworksExecution_setOutput as _,
        ANeuralNetworksExecution_setOutputFromMemory as _,
        ANeuralNetworksExecution_setReusable as _,
        ANeuralNetworksExecution_setTimeout as _,
        ANeuralNetworksExecution_startComputeWithDependencies as _,
        ANeuralNetworksMemoryDesc_addInputRole as _,
        ANeuralNetworksMemoryDesc_addOutputRole as _,
        ANeuralNetworksMemoryDesc_create as _,
        ANeuralNetworksMemoryDesc_finish as _,
        ANeuralNetworksMemoryDesc_free as _,
        ANeuralNetworksMemoryDesc_setDimensions as _,
        ANeuralNetworksMemory_copy as _,
        ANeuralNetworksMemory_createFromAHardwareBuffer as _,
        ANeuralNetworksMemory_createFromDesc as _,
        ANeuralNetworksMemory_createFromFd as _,
        ANeuralNetworksMemory_free as _,
        ANeuralNetworksModel_addOperand as _,
        ANeuralNetworksModel_addOperation as _,
        ANeuralNetworksModel_create as _,
        ANeuralNetworksModel_finish as _,
        ANeuralNetworksModel_free as _,
        ANeuralNetworksModel_getExtensionOperandType as _,
        ANeuralNetworksModel_getExtensionOperationType as _,
        ANeuralNetworksModel_getSupportedOperationsForDevices as _,
        ANeuralNetworksModel_identifyInputsAndOutputs as _,
        ANeuralNetworksModel_relaxComputationFloat32toFloat16 as _,
        ANeuralNetworksModel_setOperandExtensionData as _,
        ANeuralNetworksModel_setOperandSymmPerChannelQuantParams as _,
        ANeuralNetworksModel_setOperandValue as _,
        ANeuralNetworksModel_setOperandValueFromMemory as _,
        ANeuralNetworksModel_setOperandValueFromModel as _,
        ANeuralNetworks_getDefaultLoopTimeout as _,
        ANeuralNetworks_getDevice as _,
        ANeuralNetworks_getDeviceCount as _,
        ANeuralNetworks_getMaximumLoopTimeout as _,
        ANeuralNetworks_getRuntimeFeatureLevel as _,
        SL_ANeuralNetworksCompilation_setCachingFromFds as _,
        SL_ANeuralNetworksDevice_getNumberOfCacheFilesNeeded as _,
        SL_ANeuralNetworksDevice_getPerformanceInfo as _,
        SL_ANeuralNetworksDevice_forEachOperandPerformanceInfo as _,
        SL_ANeuralNetworksDevice_getVendorExtensionCount as _,
        SL_ANeuralNetworksDevice_getVendorExtensionName as _,
        SL_ANeuralNetworksDevice_forEachVendorExtensionOperandTypeInformation as _,
    ],
};

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworks_getSLDriverImpl() -> &'static Table {
    &TABLE
}
