"""Videos as recorders and editors write them, made by FFmpeg through PyAV."""

from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from tests.inference.scenes import SIZE, moving_box, scene
from yolo_accel.data.images import UnreadableImage
from yolo_accel.inference.containers import looks_whole
from yolo_accel.inference.video import VideoWriter, read_frames

FRAMES = 40
CODECS = {".webm": ("libvpx", "libopus"), ".flv": ("flv", "aac"), ".wmv": ("wmv2", "aac")}


def record(path, moments_ms=range(0, 50 * FRAMES, 50), rate=20, sound_s=0, options=None):
    of_pictures, of_sound = CODECS.get(path.suffix, ("mpeg4", "aac"))
    with av.open(str(path), "w", options=options) as file:
        pictures = file.add_stream(of_pictures, rate, width=SIZE[0], height=SIZE[1])
        pictures.codec_context.time_base, pictures.codec_context.gop_size = Fraction(1, 1000), 100
        sound = sound_s and file.add_stream(of_sound, 48000)
        for number, moment in enumerate(moments_ms):
            frame = av.VideoFrame.from_ndarray(scene([moving_box(number)]))
            frame.pts, frame.time_base = moment, Fraction(1, 1000)
            file.mux(pictures.encode(frame))
        file.mux(pictures.encode())
        if sound:
            silence = av.AudioFrame.from_ndarray(np.zeros((2, 48000 * sound_s), "f"), "fltp", "stereo")
            silence.sample_rate, silence.pts = 48000, 0
            file.mux([*sound.encode(silence), *sound.encode()])
    return path


@pytest.mark.parametrize("suffix", [".mkv", ".webm", ".mp4", ".ts", ".flv", ".wmv"])
def test_sound_may_outlast_the_pictures(tmp_path, suffix):
    assert len(list(read_frames(record(tmp_path / f"a{suffix}", sound_s=5)))) == FRAMES


def test_a_video_that_was_trimmed_without_encoding_it_again_is_whole(tmp_path):
    """It keeps the frames since the last key frame, and marks them as not to be shown."""
    assert len(list(read_frames(record(tmp_path / "a.mp4", range(-1000, 1000, 50))))) == FRAMES // 2


@pytest.mark.parametrize("padding", [b"", b"\0"], ids=["cut", "blank"])
@pytest.mark.parametrize(("suffix", "options"), [(".mkv", {}), (".webm", {}), (".mp4", {"movflags": "faststart"})])
def test_an_unfinished_download_is_named(tmp_path, suffix, options, padding):
    path = record(tmp_path / f"a{suffix}", options=options)
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2] + padding * (len(content) - len(content) // 2))
    with pytest.raises(UnreadableImage, match=f"of {FRAMES} frames"):
        list(read_frames(path))


@pytest.mark.parametrize("suffix", [".flv", ".wmv"])
def test_a_cut_is_told_from_sound_that_outlasts_the_pictures(tmp_path, suffix):
    path = record(tmp_path / f"a{suffix}", sound_s=5)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 9 // 10])
    assert not looks_whole(path)


@pytest.mark.parametrize(
    ("name", "stated", "rate"), [("slow motion.mp4", 120, 119.947), ("from a browser.webm", 1000, 30)]
)
def test_a_drawn_video_plays_as_fast_as_a_source_whose_rate_varies(tmp_path, name, stated, rate):
    moments = np.rint(np.arange(FRAMES) * 1000 / rate).astype(int).tolist()
    writer = VideoWriter(tmp_path / "drawn.mp4", record(tmp_path / name, moments, stated), *SIZE)
    for _ in range(FRAMES):
        writer.write(scene())
    writer.close()
    assert cv2.VideoCapture(str(writer.path)).get(cv2.CAP_PROP_FPS) == pytest.approx(rate, rel=0.02)
