"""main.py PROGRAM cpu|cuda [unittest's arguments]. Exits with 77 if nothing could be tested."""

import json
import os
import subprocess
import sys
import unittest
from pathlib import Path

SKIPPED = 77

program, device = str(Path(sys.argv[1]).resolve()), sys.argv[2]
if device == "cuda":
    report = subprocess.run([program, "doctor", "--json"], capture_output=True, check=True)
    if json.loads(report.stdout)["gpu"] is None:
        print("Skipped: no GPU is available.")
        sys.exit(SKIPPED)
os.environ |= {"HALFTONE_PROGRAM": program, "HALFTONE_DEVICE": device}
arguments = [sys.argv[0], "discover", "-s", str(Path(__file__).parent), "-p", "*_test.py", *sys.argv[3:]]
result = unittest.main(None, argv=arguments, exit=False).result
if not result.wasSuccessful():
    sys.exit(1)
sys.exit(SKIPPED if len(result.skipped) >= result.testsRun else 0)
