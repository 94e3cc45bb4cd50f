import wave

import numpy as np
import pytest

from compiler.errors import CompileError
from tests.calibration.sets import model, opened


def tone(rate, count):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(count) / rate)


def recording(folder, rate=16000, channels=1):
    with wave.open(str(folder / "a.WAV"), "wb") as file:
        file.setparams((channels, 2, rate, 0, "NONE", ""))
        file.writeframes(np.rint(tone(rate, rate // 4) * 32768).astype("<i2").repeat(channels).tobytes())
    return folder


@pytest.mark.parametrize(("rate", "channels"), [(16000, 1), (44100, 2), (8000, 1)])
def test_a_recording_becomes_windows_at_the_models_rate(tmp_path, rate, channels):
    samples = opened(recording(tmp_path, rate, channels), model(x=(1, 512)), audio_rate=16000)
    heard = np.concatenate([x[0] for (x,) in samples])
    assert len(heard) == 7 * 512
    np.testing.assert_allclose(heard[200:], tone(16000, len(heard))[200:], atol=2e-3)


def test_windows_may_overlap_and_the_rate_input_is_filled(tmp_path):
    samples = opened(recording(tmp_path), model(x=(1, 576), sr=()), audio_hop=512)
    np.testing.assert_allclose(samples[1][0][0], tone(16000, 1088)[512:], atol=1e-4)
    assert samples[1][1] == 16000 and "No audio_rate" in samples.warnings[0]


def test_a_model_of_spectrograms_refuses_a_recording(tmp_path):
    with pytest.raises(CompileError, match="spectrogram"):
        opened(recording(tmp_path), model(x=(1, 80, 100)))


def test_a_damaged_recording_is_named(tmp_path):
    path = recording(tmp_path) / "a.WAV"
    path.write_bytes(path.read_bytes()[:30])
    with pytest.raises(CompileError, match=r"a\.WAV.*damaged"):
        opened(tmp_path, model(x=(1, 512)))
