"""char_lm_test.py PROGRAM. Runs the language model on whichever device it finds."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

# Which word follows "a" depends on the one before it, so the model needs its state.
LINE = "a café, a 猫, a 🙂\n"


def run(contents: bytes | None, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "text.txt"
        if contents is not None:
            path.write_bytes(contents)
        return subprocess.run([sys.argv[1], path, *arguments], capture_output=True, check=False)


class LanguageModelTest(unittest.TestCase):
    def test_it_learns_a_text_from_windows(self) -> None:
        done = run((LINE * 70).replace("\n", "\r\n").encode("utf-8-sig"), "200", "32")
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertIn(f"{70 * len(LINE)} characters, {len(set(LINE))} different", done.stderr.decode())
        self.assertIn(LINE * 5, done.stdout.decode())

    def test_invalid_bytes_are_replaced(self) -> None:
        # Latin-1, an overlong form, a surrogate, a number past Unicode's end, and a character that is cut short.
        done = run(b"x" * 64 + b"\xe9 \xe0\x80\x80 \xed\xa0\x80 \xf4\x90\x80\x80 \xe7\x8c", "1", "8")
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertIn(b"13 byte(s) are not UTF-8", done.stderr)
        self.assertLessEqual(set(done.stdout.decode()), set("x \ufffd\n"))

    def test_mistakes_are_named(self) -> None:
        for done, cause in (
            (run(None), "text.txt: is not a file"),
            (run(b""), "text.txt: has 0 characters"),
            (run(("é" * 64).encode()), "text.txt: has 64 characters"),
            (run((LINE * 9).encode("utf-16")), "UTF-16"),
            (run((LINE * 9).encode(), "1e3"), "1e3"),
        ):
            self.assertEqual(done.returncode, 1)
            self.assertIn(cause, done.stderr.decode())


unittest.main(argv=sys.argv[:1])
