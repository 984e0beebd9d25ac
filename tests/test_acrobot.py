"""In new processes, since pytest sets warning filters of its own."""

import subprocess
import sys

STEP = "import gymnasium; env = gymnasium.make('Acrobot-v1'); env.reset(); env.step(0)"


def warned(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stderr


def test_the_filter_is_still_needed():
    assert "np.append" in warned(STEP), "Gymnasium is mended: raise its floor, and delete attrlib/_acrobot.py"


def test_acrobot_is_silent_and_the_same_warning_from_elsewhere_is_not():
    text = warned(f"import attrlib, numpy as np; {STEP}; np.append(np.zeros(1, 'f4'), 1.0)")
    assert text.count("FutureWarning") == 1 and "acrobot" not in text
