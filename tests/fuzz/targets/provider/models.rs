//! The seeds: the importer's sketches, and models for what only the provider does.

use crate::damage::sketch;

/// The accelerator has `Add`, `Mul` and `Neg`. A size of -1 is open.
const SKETCHES: &[&str] = &[
    "backends=Device export=0\nNeg f32[4] ; Mul $0 f32[4] > f32[4]",
    "backends=Device,CpuRef export=1\nNeg f32[4] ; Tanh $0 ; Add $1 $0 > f32[4]",
    "backends=Device share=1\nAdd f32[-1,3] f32[-1,3] ; Tanh $0 ; Neg $1 > f32[-1,3]",
    "backends=Device value=2\nReshape f32[4] i64[2] ; Neg $0 ; Transpose $1 ; Mul $2 $2 > f32[-1,-1]",
    "export=0 optimize=1\nMatMul f32[-1,16] f32[16,32]=1,2 ; ms.Inverse f32[2,2]=1,2,3 ; Relu $0 > f32[-1,32]",
    "forbid=kind:Unary=CpuRef export=1\nDequantizeLinear i8[4]=1 f32[]=0.5 ; Mul f32[4] $0 ; Sin $1 ; Mul $2 $0 > f32[4]",
    "share=2 value=0\nms.GroupQueryAttention f32[1,1,64] _ _ f32[1,2,-1,8] f32[1,2,-1,8] i32[1] i32[]=1 num_heads:4 kv_num_heads:2 > f32[1,1,32] f32[1,2,-1,8] f32[1,2,-1,8]",
    "share=2 size=5 export=1\nms.GroupQueryAttention f32[1,1,64] _ _ f32[1,2,-1,8] f32[1,2,-1,8] i32[1]=0 i32[] num_heads:4 kv_num_heads:2 > f32[1,1,32] f32[1,2,-1,8] f32[1,2,-1,8]",
];

const CONTROL_FLOW: [&str; 2] = [
    "Neg f32[-1] ; If bool[] then_branch:#1 else_branch:#2 > f32[-1] | Add $0 f32[1]=0.5 ; Sin $2 ; out $3 | Neg $0 ; out $4",
    "Neg f32[-1] ; Loop i64[] _ $0 body:#1 > f32[-1] | in > i64[] bool[] f32[-1] ; Identity $3 ; Add $4 $0 ; Sin $6 ; out $5 $7",
];

pub fn seeds() -> Vec<Vec<u8>> {
    let lines = ["", "optimize=1", "export=0", "", "export=1"].into_iter().cycle();
    let importers = lines.zip(sketch::lines(include_str!("../../../tests/onnx/sketches.txt")));
    // With the second line, ONNX Runtime keeps the control flow, and offers the bodies.
    let control_flow = ["", "forbid=kind:Unary=CpuRef", "export=0"]
        .into_iter()
        .flat_map(|line| CONTROL_FLOW.map(|sketch| (line, sketch)));
    let joined = importers.chain(control_flow).map(|(line, sketch)| format!("{line}\n{sketch}"));
    joined.chain(SKETCHES.iter().map(|&it| it.into())).map(with_opset).collect()
}

/// Names an opset that ONNX Runtime has, unless the sketch names its own.
fn with_opset(mut seed: String) -> Vec<u8> {
    let start = crate::body(seed.as_bytes());
    let end = seed[start..].find([' ', '@']).map_or(seed.len(), |at| start + at);
    if !seed[end..].starts_with('@') {
        seed.insert_str(end, "@27");
    }
    seed.into()
}
