"""Users' catalog files, good and bad."""

import json
import random
import re
from pathlib import Path

import pytest
from rocke.emitters.c import catalog_facts
from system_tools import ROOT

from rocke.catalog import ArchTarget
from rocke.errors import RockeError

SAMPLE = Path(__file__).with_name("tied_wmma.toml")
GFX1100 = ArchTarget.from_gfx("gfx1100")

# A scaled atom of no real machine, which uses every kind of entry.
SCALED = """format = 1
[source]
notes = "made up"
[layout.scales]
shape = [16, 1]
slot = ["unused", "unused"]
lane = [[1, 0], [2, 0], [4, 0], [8, 0], "unused"]
sources = ["notes"]
[signature.scaled]
overloads = ["d"]
codes = { fp8 = 0, bf8 = 1 }
scale_codes = { e8m0 = 0 }
args = [{ name = "fmt", type = "i1", of = "a" }, "a", "b", "c", "a_scale", "b_scale"]
[defaults]
c = "f32"
[[atom]]
id = "mine_{a}"
family = "wmma_scaled"
mnemonic = "v_mine"
intrinsic = "llvm.amdgcn.mine"
signature = "scaled"
shape = "16x16x16"
a = ["fp8", "bf8"]
a_layout = "input_16x16"
b_layout = "input_16x16.T"
c_layout = "acc_16x16_b32"
a_scale = "e8m0"
b_scale = "e8m0"
block_k = 16
a_scale_layouts = ["scales"]
b_scale_layouts = ["scales"]
vary.nothing = [{ lanes = 32 }]
[retired]
old = "mine_fp8"
"""


def test_a_file_adds_atoms_to_a_new_target_only():
    op = GFX1100.with_catalog(SAMPLE).mma.require("wmma_f16_16x16x16_f16_high")
    tables = json.loads((ROOT / "tests/reference/gfx1100.json").read_text())["tables"]
    assert json.loads(json.dumps(op.c_layout().table())) == tables["c_16x16_b16_opsel1"]["map"]
    assert op.c_layout().single_source
    assert GFX1100.mma.by_op_id(op.op_id) is None


def test_files_stack():
    both = GFX1100.with_catalog(SAMPLE).with_catalog_text(SCALED)
    assert len(both.mma.ops) == len(GFX1100.mma.ops) + 4


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_an_editor_saves_it(tmp_path, encoding):
    text = "# größe\n" + SAMPLE.read_text().replace(" = ", "\t=\t").replace("\n", "\r\n").rstrip()
    path = tmp_path / "my atoms.toml"
    path.write_bytes(text.replace("gfx1100", "GFX1100").encode(encoding))
    expected = GFX1100.with_catalog(SAMPLE).mma.ops
    assert GFX1100.with_catalog(path).mma.ops == expected
    assert GFX1100.with_catalog_text("\ufeff" + text).mma.ops == expected


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("format = 1", "format = 2\nfuture = 1", "format 2.*reads format 1.*upgrade"),
        ("format = 1", "", "'format' is missing"),
        ("format = 1", "format = 1\ninclude = ['x']", "unknown key 'include'"),
        ("format = 1", "format = 1\ntargets = ['gfx950']", "is for .*gfx950.*not gfx1100"),
        ("[defaults]", "[defaults", "not TOML.*line 14"),
        ("mnemonic", "mnemonc", "atom row 1: unknown key 'mnemonc'.*did you mean mnemonic"),
        ('mnemonic = "v_mine"', "", "atom row 1: mine_fp8: key 'mnemonic' is missing"),
        ('"bf8"]', '"fp8"]', "mine_fp8: duplicate id.*atom row 1"),
        ("mine_{a}", "mine", "mine: conflicting id"),
        ("mine_{a}", "wmma_f32_16x16x16_f16", "conflicting id.*catalogs/atoms/rdna3.toml"),
        ("old =", "mine_bf8 =", "retired id 'mine_bf8': duplicate id"),
        ('"mine_fp8"', '"mine_fp9"', "retired id 'old': unknown id"),
        ("layout.scales", "layout.input_16x16", "duplicate layout.*layouts/rdna3.toml"),
        ("[8, 0]", "[0, 0]", r"layout scales: the layout misses coordinate \(8, 0\)"),
        (', "unused"]\nsources', "]\nsources", "has 16 lanes"),
        ('["notes"]', "[]", "layout scales: .*cites no source"),
        ('"16x16x16"', '"16x16x32"', "covers 16x16, but a is 16x32"),
        ('b_scale = "e8m0"', "", "partial: it lacks b_scale"),
        ("block_k = 16", "block_k = 8", "16 or 32"),
        ("block_k = 16", "block_k = true", "must be an integer"),
        ('a_scale = "e8m0"', 'a_scale = "e4m3"', "takes no e4m3 scales"),
        ("e8m0 = 0", "e8m0 = 0, e4m3 = 1", "no immediate of a_scale"),
        ('= ["scales"]', '= ["scales", "scales"]', "no immediate of a_select"),
        ('"wmma_scaled"', '"wmma"', "scaled, and its family wmma is not"),
        ('signature = "scaled"', 'signature = "wmma"', "scaled, and its signature is not"),
        ('"bf8"]', '"fp4"]', "no code for fp4e2m1"),
        ('"bf8"]', '"bf9"]', "unknown dtype"),
        ("bf8 = 1", "bf8 = 2", "signature scaled: 2 does not fit fmt"),
        (', "b_scale"]', "]", "both of a_scale and b_scale"),
        ("mine_{a}", "mine_{aa}", "unknown placeholder 'aa'"),
        # Text that would break out of a C string, a comment, LLVM IR or SVG.
        ("mine_{a}", 'a\\"b', "id .* is not a plain name"),
        ("mine_{a}", "mine_{a}\\n", "id .* is not a plain name"),
        ("mine_{a}", "{a.__class__}", "id .* is not a plain name"),
        ("v_mine", "v_*/", "mnemonic .* is not a plain name"),
        ("amdgcn.mine", "mine()\\ndefine", "intrinsic .* is not the name of one"),
        ('c = "f32"', 'c = "f32"\nbuiltin = "__x(); y"', "builtin .* is not the name of one"),
        ('c = "f32"', 'c = "f32"\nbuiltin_suffix = "();"', "builtin .* is not the name of one"),
        ('"fmt"', '"größe"', "immediate .* is not a plain name"),
        ("notes =", '"<svg>" =', "source .* is not a plain name"),
        ("old =", '"a b" =', "id .* is not a plain name"),
        ("made up", "\\u001b[2J", "printable"),
    ],
)
def test_a_bad_file_is_refused_with_file_entry_and_rule(old, new, complaint):
    assert old in SCALED
    with pytest.raises(RockeError, match=rf"(?s)^mine\.toml: .*{complaint}"):
        GFX1100.with_catalog_text(SCALED.replace(old, new), "mine.toml")


def spellings(prefix):
    return "{" + ", ".join(f'{prefix}{i} = "fp8"' for i in range(70)) + "}"


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ('a = ["fp8", "bf8"]', f"a = {spellings('a')}\nb = {spellings('b')}", "4096 atoms"),
        ("[defaults]", "# filler\n" * 120_000, "1048576 bytes"),
        ("old", "a." * 50_000 + "a", "1000 characters"),
        ('["notes"]', "[\n" * 5000, "nest too deeply"),
        ("slot = [", "slot = [" + '"unused", ' * 40, "limit of 8"),
        ('["notes"]', "[" + '"notes", ' * 65 + "]", "limit of 64"),
    ],
    ids=["atoms", "size", "line", "nesting", "bases", "list"],
)
def test_limits(old, new, complaint):
    text = SCALED.replace("mine_{a}", "mine_{a}_{b}").replace(old, new)
    with pytest.raises(RockeError, match=complaint):
        GFX1100.with_catalog_text(text)


def mutate(text, rng):
    oddities = ["0", "-1", "3", "1.5", "nan", "true", "0x" + "f" * 40, "1979-05-27", '""', '"{"']
    oddities += ["[]", "[[]]", "{}", "[{}]", "{ a = [] }", '"é"', '"a"', '"bool"', '"i64"']
    values = list(re.finditer(r'"[^"\n]*"|\b\d+\b|(?<== )[\[{].*[\]}]$', text, re.MULTILINE))
    values += re.finditer(r'"[^"\n]*"|\b\d+\b', text)
    keys = list(re.finditer(r"\w+(?= =)", text))
    lines = list(re.finditer(r".+\n", text))
    places, replacements = rng.choice(
        [
            (values, oddities),
            (values, [value[0] for value in values]),
            (keys, [*(key[0] for key in keys), "like", "value", "origin", "vary", "d", "atom"]),
            (lines, ["", *(line[0] for line in lines)]),
        ]
    )
    place = rng.choice(places)
    return text[: place.start()] + rng.choice(replacements) + text[place.end() :]


@pytest.mark.parametrize("seed", [0, 1])
def test_fuzzed_files_load_or_raise_a_rocke_error(seed):
    rng, loaded, complaints = random.Random(seed), 0, set()
    for _ in range(250):
        text = rng.choice([SCALED, SAMPLE.read_text()])
        for _ in range(rng.choice([1, 1, 2])):
            text = mutate(text, rng)
        try:
            target = GFX1100.with_catalog_text(text)
        except RockeError as error:
            complaints.add(error.fact)
        else:
            json.dumps(catalog_facts([target]))  # What loads must be usable.
            loaded += 1
    assert loaded > 5 and len(complaints) > 100
