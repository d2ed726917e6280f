"""CIFAR's archives, as Python's tarfile writes them in each of tar's formats."""

import gzip
import io
import tarfile

from program import ProgramTest

TEN = "cifar-10-binary.tar.gz"


def records(*labels: list[int]) -> bytes:
    return b"".join(bytes(label) + bytes(range(256)) * 12 for label in labels)


def tar_of(files: dict[str, bytes], form: int = tarfile.GNU_FORMAT) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=form) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mtime = len(content), 1.5
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


FILES = {f"cifar-10-batches-bin/data_batch_{n}.bin": records([n], [9]) for n in range(1, 6)} | {
    "cifar-10-batches-bin/._test_batch.bin": b"what macOS adds",
    "cifar-10-batches-bin/test_batch.bin": records([0]),
    "cifar-10-batches-bin/batches.meta.txt": "\r\n".join("abcdefghij").encode("utf-8-sig"),
}


class ArchivesTest(ProgramTest):
    def write(self, name: str, content: bytes) -> None:
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_bytes(content)

    def splits(self, path: str) -> dict:
        return self.lines(f"data check {path}")[-1]["splits"]

    def test_an_archive_reads_as_its_folder(self) -> None:
        for name, content in FILES.items():
            self.write(f"unpacked/{name}", content)
        expected = self.splits("unpacked")
        self.assertEqual((expected["train"]["samples"], expected["test"]["samples"]), (10, 1))
        for form in (tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
            self.write(TEN, gzip.compress(tar_of(FILES, form)))
            self.assertEqual(self.splits(TEN), expected)
        # As browsers save it.
        self.write("downloads/CIFAR-10-binary(1).tar", tar_of(FILES))
        self.assertEqual(self.splits("downloads"), expected)
        self.write(f"unpacked/{TEN}", b"never read")
        self.assertEqual(self.splits("unpacked"), expected)

        self.write("cifar-100-binary.tar.gz", gzip.compress(tar_of({"c/train.bin": records([1, 99], [2, 7])})))
        self.assertEqual(self.splits("cifar-100-binary.tar.gz")["train"]["samples"], 2)

    def test_a_bad_archive_is_named_with_its_cause(self) -> None:
        whole = gzip.compress(tar_of(FILES))
        huge = tarfile.TarInfo("data_batch_1.bin")
        huge.size = 1 << 32
        for content, cause in (
            (whole[: len(whole) // 2], "cut short"),
            (whole[:-8] + bytes(4) + whole[-4:], "damaged"),
            (b"<html>Not found</html>" * 40, "no tar header at byte 0"),
            (huge.tobuf(), "limit"),
            (tar_of({"readme.html": b"hello"}), "has no data_batch_1.bin"),
            (tar_of({"a/data_batch_1.bin": records([1]), "b/data_batch_1.bin": records([2])}), "two files"),
            (tar_of({"data_batch_1.bin": records([10])}), "data_batch_1.bin: record 0 has label 10"),
        ):
            self.write(TEN, content)
            self.assert_refused(f"train resnet8 --data {TEN}", TEN, cause)
        self.write("cifar-10-python.tar.gz", whole)
        self.assert_refused("data check cifar-10-python.tar.gz", "pickle", TEN)
