//! `Sdk02`: a backend that uses what Tenon 0.2 added to the SDK. It runs a `Gather` of quantized rows.

use tenon::plugin::graph::layers::Attention;
use tenon::plugin::graph::{
    ConstantTensor, DataType, Graph, Layer, LoadedQuantization, Op, Quantization, TensorId,
    ZeroPoints,
};
use tenon::plugin::{
    Backend, BackendInfo, Capabilities, Cores, Error, LayerSupport, NetworkId, OptionInfo, Request,
    Result, Run, Setup, Workload, WorkloadFactory, checkpoint, checkpoint_after,
};

const OPTIONS: &[OptionInfo] = &[OptionInfo::integer("clock", 1, "Has no effect").run_time_only()];

pub struct Sdk02;

impl Backend for Sdk02 {
    const INFO: BackendInfo =
        BackendInfo::new("Sdk02", "1.0", 2).options(OPTIONS).never_optimizes();

    fn create(setup: Setup) -> Result<Self> {
        let cores: Cores = Cores::detect().fastest(setup.host.thread_count());
        assert!(cores.shares_per_thread() >= 1usize && !cores.folders().is_empty());
        Ok(Self)
    }

    fn capabilities(&self) -> Capabilities {
        let mut has = Capabilities::default();
        has.light_workloads = true;
        let (name, value): (&str, &str) = Attention::IGNORES_HIDDEN_KEYS;
        has.properties.push((name.into(), value.into()));
        has
    }

    fn workload_factory(&self, _: NetworkId) -> Result<Box<dyn WorkloadFactory>> {
        Ok(Box::new(Self))
    }
}

impl LayerSupport for Sdk02 {
    fn supports(&self, graph: &Graph, layer: &Layer) -> Result<()> {
        let table = graph.info(layer.inputs[0]);
        match &layer.op {
            Op::Gather(it) if it.dequantizes(table) && table.data_type() == DataType::Int8 => {
                Ok(())
            }
            _ => Err(Error::unsupported("it only looks up rows")),
        }
    }
}

impl WorkloadFactory for Sdk02 {
    fn create_workload(&self, request: &Request<'_>) -> Result<Box<dyn Workload>> {
        let graph = request.graph();
        let in_place: Option<(TensorId, TensorId)> = graph.updates_in_place().next();
        let ([layer], None) = (graph.layers(), in_place) else {
            return Err(Error::unsupported("it runs one layer"));
        };
        self.supports(graph, layer)?;
        if &*layer.name == "unwanted" {
            return Err(request.hand_back(&[0], "it is unwanted"));
        }
        let table = graph.operand(layer.inputs[0]);
        let quantization: &Quantization = table.info.quantization().unwrap();
        let stored: Option<(&ConstantTensor, &ZeroPoints)> = quantization.as_stored();
        let (scales, _) = stored.ok_or_else(|| Error::failed("the scales are not stored"))?;
        assert_eq!(scales.load()?.data().size(), scales.info().byte_size());
        let _: (u64, Option<i32>) = (quantization.identity(), quantization.shared_zero_point());
        let parameters: LoadedQuantization = quantization.load()?;
        assert_eq!(parameters.group_count(), quantization.group_count());
        assert_eq!(
            (parameters.scale_type(), parameters.shared_zero_point()),
            (DataType::Float32, Some(1))
        );
        checkpoint();
        let (values, columns) =
            (table.value()?.unwrap().as_slice()?.to_vec(), table.info.shape()[1]);
        Ok(Box::new(Rows { values, columns, parameters }))
    }
}

struct Rows {
    values: Vec<i8>,
    columns: usize,
    parameters: LoadedQuantization,
}

impl Workload for Rows {
    fn run(&self, run: Run<'_>) -> Result<()> {
        let outputs = run.outputs[0].as_mut_slice::<f32>().chunks_mut(self.columns);
        for (output, &row) in outputs.zip(run.inputs[0].as_slice::<i32>()) {
            checkpoint_after(self.columns);
            let row = row as usize;
            let stored = self.values.chunks(self.columns).nth(row);
            let stored = stored.ok_or_else(|| Error::failed("there is no such row").in_layer(0))?;
            let (scale, zero): (f32, i32) =
                (self.parameters.scale(row), self.parameters.zero_point(row));
            output
                .iter_mut()
                .zip(stored)
                .for_each(|(y, &x)| *y = scale * (i32::from(x) - zero) as f32);
        }
        Ok(())
    }
}
