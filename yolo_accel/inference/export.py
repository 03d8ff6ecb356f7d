"""What `yolo-accel export` does. A file is written only once it has been read back and agrees with its source."""

import io
import itertools
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
import torch
from msgspec.structs import replace
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram

from yolo_accel.errors import UserError
from yolo_accel.evaluation.canvas import require_fitting_size
from yolo_accel.evaluation.network import Decoded
from yolo_accel.files import write_whole
from yolo_accel.inference.agreement import Differences, compare_outputs, compare_suppression, trial_crowd, trial_images
from yolo_accel.inference.metadata import Axis, Metadata, Suppression
from yolo_accel.inference.onnx_network import OnnxNetwork, from_onnx_extra, open_session
from yolo_accel.models.catalogue import read_weights, weights_file
from yolo_accel.models.graph import Detector
from yolo_accel.models.weights import METADATA_KEY

Format = Literal["onnx", "pt2"]
Writer = Callable[[Detector, Metadata], tuple[bytes, Differences]]
_AXES: list[Axis] = ["batch", "height", "width"]
_MARK = b'"preprocessing":{"channels"'  # in the metadata of every file that we export


class Exported(NamedTuple):
    path: Path
    metadata: Metadata
    differences: Differences


def export(
    model: str,
    form: Format,
    out: Path | None,
    imgsz: int | None,
    nms: Suppression | None,
    static: bool,
    say: Callable[[str], None],
) -> Exported:
    if Path(model).suffix.lower() in (".onnx", ".pt2"):
        raise UserError(f"{model} has been exported already.", "Give the run or the weights that it was made from.")
    if nms and form != "onnx":
        raise UserError("Only an ONNX file can hold NMS.", "Leave out --nms, or give --format onnx.")
    for package in ("onnx", "onnxruntime", "onnxscript") if form == "onnx" else ():
        from_onnx_extra(package)
    weights = read_weights(model)
    source, imgsz = weights.model(), weights.description.imgsz if imgsz is None else imgsz
    require_fitting_size(imgsz, source)
    path = _destination(model, form, out)
    if not all(tensor.isfinite().all() for tensor in weights.tensors.values()):
        raise UserError(f"Some weights of {model} are not finite.", "Export those of an earlier epoch.")

    architecture = source.architecture
    name, masks = Path(architecture.name).name, architecture.head.options.get("masks", 0)
    axes, fingerprint = [] if static else _AXES, weights.description.data_fingerprint
    wanted = Metadata(name, architecture.task, source.classes, imgsz, source.stride, axes, masks, nms, fingerprint)
    content, metadata, differences = _first_faithful(form, source, wanted)
    if metadata != wanted:
        say(f"{name} cannot be traced for every image size, so the file takes {imgsz} x {imgsz} only.")
    with _writing(path):
        write_whole(path, content)
    return Exported(path, metadata, differences)


def _first_faithful(form: Format, source: Detector, wanted: Metadata) -> tuple[bytes, Metadata, Differences]:
    """A backbone that branches on the image's size can be traced for one size alone."""
    writers: list[Writer] = [_as_pt2] if form == "pt2" else [partial(_as_onnx, is_quick=q) for q in (True, False)]
    choices = [wanted, replace(wanted, free_axes=["batch"])] if wanted.free_axes else [wanted]
    for write, metadata in itertools.product(writers, choices):
        try:
            with _quietly():
                content, differences = write(source, metadata)
            return content, metadata, differences
        except Exception as error:  # tracing, conversion and the runtime each have many kinds
            cause = " ".join(str(error.__cause__ or error).split())[:300]
    remedy = "Nothing was written. Try the other --format" + ", or --static" * bool(wanted.free_axes)
    raise UserError(f"{wanted.model} cannot be exported faithfully: {cause}.", f"{remedy}.")


def _destination(model: str, form: Format, out: Path | None) -> Path:
    """Beside the weights, or here if they are on the Hub. Only an earlier export may be replaced."""
    source = weights_file(Path(model))
    beside = source.with_suffix(f".{form}") if source.is_file() else Path(f"{source.name}.{form}")
    path = beside if out is None else out / beside.name if out.is_dir() or not out.suffix else out
    if path.suffix.lower() != f".{form}":
        raise UserError(f"{path} should end in .{form}.", "Give --out another name, or another --format.")
    with _writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() and (content := path.read_bytes()) and _MARK not in content:
            raise UserError(f"{path} exists, and is not from `yolo-accel export`.", "Give --out another name.")
    return path


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.", "Give --out another place.") from None


def _as_onnx(source: Detector, metadata: Metadata, is_quick: bool) -> tuple[bytes, Differences]:
    from yolo_accel.inference.onnx_graph import converted, finished, nms_alone, traced, with_nms

    plain, place = replace(metadata, nms=None), (Path("The export"), torch.device("cpu"))
    model = (
        traced(*_module_and_example(source, plain), plain) if is_quick else converted(_program(source, plain), plain)
    )
    network = OnnxNetwork(content := finished(model, plain), *place)
    differences = compare_outputs(network.run, source, plain)
    if nms := metadata.nms:
        whole = OnnxNetwork(content := finished(with_nms(model, metadata), metadata), *place)
        compare_suppression(((network.run(images), whole.run(images)) for images in trial_images(metadata)), nms)
        boxes, scores = crowd = trial_crowd(nms)
        kept = open_session(nms_alone(nms), *place).run(
            None, {"all_boxes": boxes.numpy(), "all_scores": scores.numpy()}
        )
        compare_suppression([(crowd, list(map(torch.from_numpy, kept)))], nms)
    return content, differences


def _as_pt2(source: Detector, metadata: Metadata) -> tuple[bytes, Differences]:
    program, file = _program(source, metadata), io.BytesIO()
    program.example_inputs = None  # they would be pickled, and be larger than a small model
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # with the paths of source files
    torch.export.save(program, file, extra_files={METADATA_KEY: msgspec.json.encode(metadata).decode()})
    content = file.getvalue()
    return content, compare_outputs(torch.export.load(io.BytesIO(content)).module(), source, metadata)


def _program(source: Detector, metadata: Metadata) -> ExportedProgram:
    axes: dict[int, object] = {0: Dim.AUTO} if metadata.free_axes else {}
    if "height" in metadata.free_axes:
        axes |= {2: metadata.stride * Dim("rows", min=2), 3: metadata.stride * Dim("columns", min=2)}
    module, example = _module_and_example(source, metadata)
    return torch.export.export(module, (example,), dynamic_shapes=(axes,), strict=False)


def _module_and_example(source: Detector, metadata: Metadata) -> tuple[nn.Module, Tensor]:
    """The example's free sizes all differ, so that none is taken for another."""
    free = {"batch": 2, "height": metadata.imgsz + metadata.stride, "width": metadata.imgsz + 2 * metadata.stride}
    shape = [free[size] if isinstance(size, str) else size for size in metadata.input_shape]
    return Decoded(source).to(memory_format=torch.contiguous_format), torch.zeros(shape)


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporters warn of their own internals, and print whole graphs when they fail."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)
