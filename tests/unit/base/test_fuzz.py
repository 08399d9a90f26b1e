import subprocess
from pathlib import Path

from pyctl.spec.compiler import native_directory

ROUNDS = 40_000


def test_the_parsers_survive_mutated_input_under_sanitizers(tmp_path):
    sources = [Path(__file__).with_name("fuzz.c"), *native_directory().glob("base/*.c")]
    flags = ["-std=gnu11", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    fuzzer = tmp_path / "fuzz"
    subprocess.run(["cc", *flags, f"-I{native_directory()}", *sources, "-o", fuzzer], check=True)
    result = subprocess.run([fuzzer, str(ROUNDS)], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert ROUNDS / 20 < int(result.stdout) < ROUNDS / 2
