"""CIFAR's archives, as Python's tarfile writes them in each of tar's formats."""

import gzip
import tarfile

from files import cifar_pickle, tar_of
from program import ProgramTest

TEN = "cifar-10-binary.tar.gz"
PLANES = bytes(i % 251 for i in range(3072))


def records(*labels: list[int]) -> bytes:
    return b"".join(bytes(label) + PLANES for label in labels)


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
        # Folders play no part, however long or odd their names.
        self.write(TEN, tar_of({f"../{'é' * 99}/{name}": FILES[name] for name in FILES}, tarfile.PAX_FORMAT))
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
        link = tarfile.TarInfo("data_batch_1.bin")
        link.linkname = "elsewhere.bin"
        links = []
        for link.type in (tarfile.SYMTYPE, tarfile.LNKTYPE):
            links.append((link.tobuf() + bytes(1024), "has no data_batch_1.bin"))
        for content, cause in (
            *links,
            (tar_of(FILES)[:7168], "cut short"),  # Between two members.
            (tar_of(FILES)[:7168] + b"x" * 1024, "no tar header at byte 7168"),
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

    def test_the_python_version_trains_as_the_binary_one(self) -> None:
        def weights(path: str) -> bytes:
            self.lines(f"train resnet8 --data {path} --device cpu --steps 2 --batch-size 5 --out run --overwrite")
            self.assertIn('"j"', (self.folder / "run/run.json").read_text())
            return (self.folder / "run/model.safetensors").read_bytes()

        self.write(TEN, gzip.compress(tar_of(FILES)))
        expected = weights(TEN)
        for protocol in (2, 3, 4):
            files = {f"py/data_batch_{n}": cifar_pickle({"labels": [n, 9]}, PLANES * 2, protocol) for n in range(1, 6)}
            files["py/test_batch"] = cifar_pickle({"labels": [0]}, PLANES, protocol)
            files["py/batches.meta"] = cifar_pickle({"label_names": list("abcdefghij")}, None, protocol)
            self.write("cifar-10-python.tar.gz", gzip.compress(tar_of(files)))
            self.assertEqual(weights("cifar-10-python.tar.gz"), expected)
        for name, content in files.items():
            self.write(f"torchvision/{name}", content)
        self.assertEqual(weights("torchvision"), expected)

        hundred = {"c/train": cifar_pickle({"fine_labels": [99], "coarse_labels": [1]}, PLANES)}
        self.write("cifar-100-python.tar.gz", gzip.compress(tar_of(hundred)))
        self.assertEqual(self.splits("cifar-100-python.tar.gz")["train"]["class_counts"]["99"], 1)

    def test_a_bad_pickle_is_named_with_its_cause(self) -> None:
        whole = cifar_pickle({"labels": [1]}, PLANES)
        for content, cause in (
            (whole[:-40], "cut short"),
            (whole.replace(b"u1", b"f4"), "uint8"),
            (cifar_pickle({"labels": [1, 2]}, PLANES), "1 images but 2 labels"),
            (cifar_pickle({"labels": [-1]}, PLANES), "record 0 has label -1"),
            (cifar_pickle({"labels": ["cat"]}, PLANES), "not an integer"),
            (cifar_pickle({}, PLANES), 'no entry "labels"'),
            (b"<html>", "byte 0"),
            (b"N" * 5_000_000, "limit"),
        ):
            self.write("py/data_batch_1", content)
            self.assert_refused("data check py", "data_batch_1", cause)
