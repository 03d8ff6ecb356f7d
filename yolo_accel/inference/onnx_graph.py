"""From a module to an ONNX model that describes itself, with NMS as its last step if asked."""

import io
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import onnx
import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

import yolo_accel
from yolo_accel.inference.metadata import Metadata, Suppression
from yolo_accel.models.weights import METADATA_KEY

OPSET = 18
_IR_VERSION = 8  # the oldest that has this opset, for older runtimes
# Those that survive keep their scores in a table of zeros, whose best entries are then a result of fixed size.
_NMS = """
nms (float[] all_boxes, float[] all_scores) => (float[] boxes, float[] scores, int64[] classes) {{
    zero = Constant <value_floats = [0.0]> ()
    conf = Constant <value_floats = [{conf:.9f}]> ()
    iou = Constant <value_floats = [{iou:.9f}]> ()
    most = Constant <value_ints = [{max_detections}]> ()
    most_candidates = Constant <value_ints = [{most_candidates}]> ()
    padding = Constant <value_ints = [0, 0, 0, {most_candidates}]> ()
    last_axis = Constant <value_ints = [-1]> ()
    by_class = Transpose <perm = [0, 2, 1]> (all_scores)
    table_shape = Shape (by_class)
    cell_count = Shape <start = 2> (by_class)

    in_a_row = Flatten (by_class)
    long_enough = Pad (in_a_row, padding)
    best, best_places = TopK <sorted = 0> (long_enough, most_candidates)
    worst = ReduceMin (best, last_axis)
    floor = Unsqueeze (worst, last_axis)
    is_too_low = Less (by_class, floor)
    candidates = Where (is_too_low, zero, by_class)

    survivors = NonMaxSuppression (all_boxes, candidates, most, iou, conf)
    surviving_scores = GatherND (by_class, survivors)
    zeros = Expand (zero, table_shape)
    table = ScatterND (zeros, survivors, surviving_scores)
    table_in_a_row = Flatten (table)
    padded_table = Pad (table_in_a_row, padding)
    scores, places = TopK (padded_table, most)

    is_real = Greater (scores, zero)
    ones_if_real = Cast <to = 7> (is_real)
    real_places = Mul (places, ones_if_real)
    classes = Div (real_places, cell_count)
    cells = Mod (real_places, cell_count)
    rows = Unsqueeze (cells, last_axis)
    row_is_real = Unsqueeze (is_real, last_axis)
    {gathers}
}}
"""
_GATHER = """
    some_{0} = GatherND <batch_dims = 1> (all_{0}, rows)
    {0} = Where (row_is_real, some_{0}, zero)
"""


def traced(module: nn.Module, example: Tensor, metadata: Metadata) -> onnx.ModelProto:
    """By TorchScript's tracer, which takes a second where `converted` takes a minute. torch means to remove it."""
    axes = {at: name for at, name in enumerate(metadata.input_shape) if isinstance(name, str)}
    file: Any = io.BytesIO()
    torch.onnx.export(module, (example,), file, dynamic_axes={"images": axes}, dynamo=False, **_terms(metadata))
    return onnx.load_from_string(file.getvalue())


def converted(program: ExportedProgram, metadata: Metadata) -> onnx.ModelProto:
    exported = torch.onnx.export(program, dynamo=True, verbose=False, **_terms(metadata))
    assert exported
    return exported.model_proto


def with_nms(plain: onnx.ModelProto, metadata: Metadata) -> onnx.ModelProto:
    assert metadata.nms
    model = onnx.ModelProto()
    model.CopyFrom(plain)
    by_cell = [name for name in ("boxes", "coefficients") if name in metadata.outputs]
    renamed = {name: f"all_{name}" for name in ("scores", *by_cell)}
    for node in model.graph.node:
        _rename(node, lambda name: renamed.get(name, name))
    shared = {*renamed.values(), *metadata.outputs}
    for node in _nms_graph(metadata.nms, by_cell).node:
        _rename(node, lambda name: name if name in shared else f"nms/{name}")
        model.graph.node.append(node)
    return model


def nms_alone(nms: Suppression) -> bytes:
    """From `all_boxes` and `all_scores` to boxes, scores and classes."""
    opsets = [onnx.helper.make_opsetid("", OPSET)]
    model = onnx.helper.make_model(_nms_graph(nms, ["boxes"]), opset_imports=opsets, ir_version=_IR_VERSION)
    return model.SerializeToString()


def finished(model: onnx.ModelProto, metadata: Metadata) -> bytes:
    """With its shapes and its metadata: whole, and the parts that other programs look for."""
    graph, kinds = model.graph, onnx.TensorProto
    for values, shapes in ((graph.input, {"images": metadata.input_shape}), (graph.output, metadata.outputs)):
        del values[:]
        for name, shape in shapes.items():
            kind = kinds.INT64 if name == "classes" else kinds.FLOAT
            values.append(onnx.helper.make_tensor_value_info(name, kind, shape))
    # An exporter notes where each value came from, with the paths of source files.
    del graph.value_info[:]
    parts: list[Any] = [model, graph, *graph.node, *graph.initializer]
    for part in parts:
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    entries = {key: str(getattr(metadata, key)) for key in ("task", "imgsz", "stride")}
    for key, value in {
        METADATA_KEY: metadata,
        "classes": metadata.classes,
        "preprocessing": metadata.preprocessing,
    }.items():
        entries[key] = msgspec.json.encode(value).decode()
    onnx.helper.set_model_props(model, entries)
    model.producer_name, model.producer_version, model.ir_version = "yolo-accel", yolo_accel.__version__, _IR_VERSION
    onnx.checker.check_model(model)
    return model.SerializeToString()


def _nms_graph(nms: Suppression, by_cell: Sequence[str]) -> onnx.GraphProto:
    limits, gathers = msgspec.structs.asdict(nms), "".join(map(_GATHER.format, by_cell))
    return onnx.parser.parse_graph(
        _NMS.format(**limits, most_candidates=nms.selection.most_candidates, gathers=gathers)
    )


def _terms(metadata: Metadata) -> dict[str, Any]:
    return {"input_names": ["images"], "output_names": list(metadata.outputs), "opset_version": OPSET}


def _rename(node: onnx.NodeProto, new_name: Callable[[str], str]) -> None:
    node.input[:], node.output[:] = list(map(new_name, node.input)), list(map(new_name, node.output))
