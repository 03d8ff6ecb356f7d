"""Every family learns and resumes, and the commands that its users already have run as they are."""

import json
import shlex
import shutil
import subprocess
import sys

import pytest
import safetensors.torch
import timm
import torch
from PIL import Image, ImageDraw
from torchvision.ops import box_iou

from tests.models.files import detector, write_checkpoint, write_libreyolo, write_yaml, yolov5_description
from tests.models.hub import serving
from yolo_accel.config import Config, read_recipe
from yolo_accel.losses.choose import loss_for
from yolo_accel.models.catalogue import find_architecture, read_weights
from yolo_accel.models.graph import Detector
from yolo_accel.models.start import FALLBACK_MODEL
from yolo_accel.objects import Objects

SIDE, CLASSES = 64, ["red", "blue"]
SCENES = [
    [(0, 4, 6, 30, 28), (1, 36, 30, 60, 58)],
    [(1, 8, 20, 28, 56)],
    [(0, 20, 10, 58, 44)],
    [(1, 30, 4, 56, 24), (0, 6, 36, 26, 60)],
]
TORCHRUN = "torch.distributed.run --standalone --nproc_per_node 2"


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def drawn(objects):
    image = Image.new("RGB", (SIDE, SIDE), "grey")
    for index, *box in objects:
        ImageDraw.Draw(image).rectangle(box, CLASSES[index])
    return image


def write_data(folder, scenes):
    """The same images for training and validation, as data.yaml and as coco.data."""
    for split in ("train", "val"):
        for kind in ("images", "labels"):
            (folder / kind / split).mkdir(parents=True)
        for number, objects in enumerate(scenes):
            drawn(objects).save(folder / f"images/{split}/{number}.png")
            rows = [(c, *(v / SIDE for v in ((x + r) / 2, (y + b) / 2, r - x, b - y))) for c, x, y, r, b in objects]
            (folder / f"labels/{split}/{number}.txt").write_text("\n".join(" ".join(map(str, row)) for row in rows))
        (folder / f"{split}.txt").write_text("".join(f"images/{split}/{n}.png\n" for n in range(len(scenes))))
    write_yaml(folder / "data.yaml", {"train": "images/train", "val": "images/val", "names": CLASSES})
    (folder / "coco.names").write_text("\n".join(CLASSES))
    (folder / "coco.data").write_text("classes=2\ntrain=train.txt\nvalid=val.txt\nnames=coco.names\n")


def run(folder, line):
    command = [sys.executable, "-m", *shlex.split(line)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600, check=False)
    assert done.returncode == 0, done.stderr
    return done


def status(folder):
    return json.loads((folder / "status.json").read_text())


@pytest.mark.parametrize(
    "name", ["yolov3-tiny", "yolov5n", "yolov5nu", *map(slow, ["transformer.yaml", "yolov9t", "yolov3-spp", "gelan-c"])]
)
def test_a_family_overfits_a_few_images(tmp_path, monkeypatch, name):
    monkeypatch.chdir(write_yaml(tmp_path / "transformer.yaml", yolov5_description("C3TR")).parent)
    pixels = torch.stack([torch.frombuffer(bytearray(drawn(scene).tobytes()), dtype=torch.uint8) for scene in SCENES])
    images = pixels.view(-1, SIDE, SIDE, 3).permute(0, 3, 1, 2) / 255
    rows = torch.tensor([(image, *row) for image, scene in enumerate(SCENES) for row in scene])
    objects = Objects(rows[:, 0], rows[:, 1], rows[:, 2:].float())
    torch.manual_seed(0)
    model = Detector(find_architecture(name), CLASSES).to(memory_format=torch.channels_last)
    loss, optimizer = loss_for(model, Config()), torch.optim.AdamW(model.parameters(), 2e-3, fused=True)

    def has_learned(output):
        """For each object, the most confident box of its class in its image is sure, and is that object."""
        boxes, scores = model.head.decode(output)
        score, best = scores[objects.image, :, objects.classes].max(1)
        return score.min() > 0.3 and box_iou(boxes[objects.image, best], objects.boxes_xyxy).diag().min() > 0.7

    for _ in range(300):
        if has_learned(output := model(images)):
            break
        terms, normaliser = loss(output, objects)
        optimizer.zero_grad()
        (terms.sum() / normaliser.clamp(min=1)).backward()
        optimizer.step()
    assert has_learned(output)


@pytest.mark.parametrize("name", ["yolov5n", *map(slow, ["yolov3-tiny", "yolov5nu", "gelan-c"])])
def test_a_family_takes_empty_batches_on_two_ranks_and_resumes_exactly(tmp_path, monkeypatch, name):
    # Of an epoch's two steps one has no object at all, and the last leaves a rank with no image. No anchor fits.
    write_data(tmp_path, [[(0, 30, 2, 32, 62)], [], []])
    options = "--imgsz 64 --epochs 2 --batch-size 2 --mosaic 0 --scale 0 --translate 0 --save-every-steps 1"
    if name == "yolov5nu":  # through Winograd's convolutions, with their products shared among threads
        monkeypatch.setenv("ATEN_CPU_CAPABILITY", "avx2")
        options = options.replace("--imgsz 64", "--imgsz 384 --precision fp32 --threads 2")
    run(tmp_path, f"yolo_accel train --data data.yaml --model {name} --weights none {options} --processes 2 --out run")
    folder = tmp_path / "run"
    undisturbed = (folder / "weights/last.safetensors").read_bytes()
    head = read_weights(folder).description.architecture.head
    assert head.block == "AnchorFree" or head.options["anchors"][0][0] == [2, 60]

    # As a kill in the middle of the last epoch leaves it.
    shutil.rmtree(folder / "checkpoints/step-00000004")
    for file in ("status.json", "weights/last.safetensors"):
        (folder / file).unlink()
    assert "from step 3" in run(tmp_path, "yolo_accel resume run").stderr
    assert (folder / "weights/last.safetensors").read_bytes() == undisturbed
    assert status(folder)["incidents"] == []
    shutil.rmtree(folder)  # hundreds of megabytes


ONE_CLASS = "--batch-size 64 --data data.yaml --weights yolov5n.pt --cfg models/yolov5n_1cls.yaml --epochs 1"


@pytest.mark.parametrize(
    ("launcher", "line", "deepest", "said"),
    [
        (TORCHRUN, ONE_CLASS, "C3TR", "New: layers.8, head.outputs."),
        slow(TORCHRUN, ONE_CLASS, "C3", "New: head.outputs."),
        slow(TORCHRUN, "--batch 64 --data data.yaml --weights yolov5n.pt", "C3", "Carried over 342 of"),
        slow(
            TORCHRUN,
            "--data data.yaml --cfg yolov5n.yaml --weights '' --sync-bn --batch-size 64 --imgsz 64",
            "C3",
            "yolov5n,",
        ),
        slow(TORCHRUN, "--data coco.data --cfg cfg/yolov3.cfg --weights '' --batch-size 32", "C3", "yolov3,"),
        slow(
            TORCHRUN.replace(".run", ".launch"),
            "--batch 2 --data data.yaml --weights yolov5n.pt --accumulate 2 --hyp hyp.scratch-low.yaml --device cpu"
            " --multi-scale --freeze 3 --cos-lr --single-cls --cache --label-smoothing 0.1 --noval --nosave",
            "C3",
            "batch 4, sgd",
        ),
    ],
    ids=["transformer", "one class", "fine-tune", "sync-bn", "darknet", "launch"],
)
def test_their_commands_run_to_the_end(tmp_path, launcher, line, deepest, said):
    write_data(tmp_path, SCENES)
    write_checkpoint(tmp_path / "yolov5n.pt", detector("yolov5n"), yolov5_description())
    write_yaml(tmp_path / "models/yolov5n_1cls.yaml", yolov5_description(deepest, classes=1))
    done = run(tmp_path, f"{launcher} -m yolo_accel.train --img 64 --epochs 1 {line}")
    assert done.stderr.count(said) == 1
    assert "2 x " in done.stderr
    assert status(tmp_path / "runs/train1")["state"] == "finished"
    shutil.rmtree(tmp_path / "runs")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    answers = {}
    with serving(answers) as address:
        for name, value in {"HF_ENDPOINT": address, "HF_HUB_CACHE": tmp_path / "hub", "HF_HUB_OFFLINE": 0}.items():
            monkeypatch.setenv(name, str(value))
        yield answers


def test_when_the_hub_refuses_the_default_all_ranks_take_the_fallback_and_the_run_records_it(tmp_path, hub):
    write_data(tmp_path, SCENES)
    imagenet = timm.create_model(FALLBACK_MODEL.removeprefix("timm/")).state_dict()
    hub.update({"LibreYOLO9t.pt": 403, "model.safetensors": safetensors.torch.save(imagenet)})
    done = run(tmp_path, f"{TORCHRUN} -m yolo_accel.train --data data.yaml --img 64 --epochs 1 --out run")
    assert done.stderr.count(f"Starting from {FALLBACK_MODEL}") == 1
    assert read_recipe(tmp_path / "run/config.yaml")["model"] == FALLBACK_MODEL


def test_a_run_with_no_model_named_starts_from_the_hubs_libreyolo_file(tmp_path, hub):
    write_data(tmp_path, SCENES)
    theirs = write_libreyolo(tmp_path / "theirs.pt", "t", ["cat", "blue", "dog"])
    hub["LibreYOLO9t.pt"] = (tmp_path / "theirs.pt").read_bytes()
    line = "yolo_accel train --data data.yaml --img 64 --epochs 3 --freeze 1 --nosave --out run"
    assert "Classes that keep what they learned: blue." in run(tmp_path, line).stderr
    assert len(list((tmp_path / "run/checkpoints").glob("step-*"))) == 2  # the start and the end
    model = read_weights(tmp_path / "run").model()
    assert (model.architecture.name, model.classes) == ("yolov9t", CLASSES)
    assert model.layers[0].conv.weight.equal(theirs.backbone.conv0.conv.weight)
    assert 0 < (model.layers[1].conv.weight - theirs.backbone.conv1.conv.weight).abs().max() < 0.01


@pytest.mark.parametrize("weights", ["yolov5n/yolov5n.pt", slow("darknet/yolo-fastest-1.1.weights")])
def test_val_scores_real_weights_on_coco_format_data(assets, tmp_path, weights):
    """The aquarium's penguins and puffins are COCO's birds."""
    split, images, annotations = assets / "data/aquarium/valid", [], []
    for photo in sorted((split / "images").iterdir()):
        rows = [
            list(map(float, row.split())) for row in (split / "labels" / f"{photo.stem}.txt").read_text().splitlines()
        ]
        if birds := [row[1:] for row in rows if row[0] in (2, 3)]:
            with Image.open(shutil.copy(photo, tmp_path)) as image:
                width, height = image.size
            images.append({"id": len(images) + 1, "file_name": photo.name, "width": width, "height": height})
            for x, y, w, h in birds:
                box = [(x - w / 2) * width, (y - h / 2) * height, w * width, h * height]
                annotations.append(
                    {"id": len(annotations) + 1, "image_id": len(images), "category_id": 16, "bbox": box}
                )
    document = {"images": images, "annotations": annotations, "categories": [{"id": 16, "name": "bird"}]}
    (tmp_path / "instances_val.json").write_text(json.dumps(document))
    done = run(
        tmp_path, f"yolo_accel val {shlex.quote(str(assets / 'reference' / weights))} --data instances_val.json --json"
    )
    scores = json.loads(done.stdout)
    assert scores["images"] == len(images)
    assert scores["ap50"] > 0.05
