"""main.py PROGRAM cpu|cuda [unittest's arguments]. Exits with 77 if nothing could be tested."""

import os
import sys
import unittest
from pathlib import Path

SKIPPED = 77

os.environ |= {"HALFTONE_PROGRAM": str(Path(sys.argv[1]).resolve()), "HALFTONE_DEVICE": sys.argv[2]}
from program import BUILD, DEVICE  # noqa: E402

if DEVICE == "cuda" and BUILD["gpu"] is None:
    print("Skipped: no GPU is available.")
    sys.exit(SKIPPED)
arguments = [sys.argv[0], "discover", "-s", str(Path(__file__).parent), "-p", "*_test.py", *sys.argv[3:]]
result = unittest.main(None, argv=arguments, exit=False).result
if not result.wasSuccessful():
    sys.exit(1)
sys.exit(SKIPPED if len(result.skipped) >= result.testsRun else 0)
