"""Running a script in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def run_script(folder, source, *args, unset=()):
    """Run `source` from a file in `folder`, without the environment variables in `unset`."""
    script = folder / "script.py"
    script.write_text(source)
    env = {name: value for name, value in os.environ.items() if name not in unset}
    env["PYTHONPATH"] = str(ROOT)
    done = subprocess.run([sys.executable, script, *args], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
