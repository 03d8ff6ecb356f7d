"""Tells a data set's format from its files, and calls its reader."""

from pathlib import Path

from yolo_accel.data.draft import Draft, Reading
from yolo_accel.data.readers import demo, voc, yolo


def read(reading: Reading, source: str) -> Draft:
    if source == "demo":
        return demo.read(reading)
    if Path(source).is_file():
        return yolo.read_described(reading, source)
    files = [f"{folder}/{name}" for folder, names in reading.disk.walk(source) for name in names]
    if described := [file for file in files if file.endswith((".yaml", ".data"))]:
        return yolo.read_described(reading, described[0])
    if xml := [file for file in files if file.endswith(".xml")]:
        return voc.read(reading, source, xml)
    return yolo.read_folder(reading, source)
