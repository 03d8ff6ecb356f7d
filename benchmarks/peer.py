"""What Ultralytics needs in order to run beside us, with no network."""

import shutil
from pathlib import Path

import matplotlib


def offline_environment(folder: Path) -> dict[str, str]:
    (settings := folder / "settings/Ultralytics").mkdir(parents=True, exist_ok=True)
    shutil.copyfile(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), settings / "Arial.ttf")
    return {
        "YOLO_OFFLINE": "1",
        "YOLO_AUTOINSTALL": "false",
        "YOLO_CONFIG_DIR": str(settings.parent),
        "YOLO_ACCEL_CACHE": str(folder),
    }
