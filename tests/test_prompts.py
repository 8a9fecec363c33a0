import nibabel
import numpy as np
import pytest

from tumorbench.data.prompt_files import read_prompts, write_prompts
from tumorbench.data.prompts import Prompt
from tumorbench.errors import InputError
from tumorbench.imaging.formats import read_volume
from tumorbench.imaging.volume import Grid
from tumorbench.priors.prompting import Prompting
from tumorbench.priors.simulation import simulate_prompts

GRID = Grid.regular((20, 30, 40), (2, 1, 1))
CLICKED = Prompting(clicks=(3, 5))


def balls(seed, count=6, shape=(40, 48, 56)):
    random, places = np.random.default_rng(seed), np.indices(shape).T
    masks = [np.linalg.norm(places - random.uniform(0, shape), axis=-1) < random.uniform(0.9, 8) for _ in range(count)]
    return np.any(masks, axis=0).T


@pytest.mark.parametrize("seed", range(8))
def test_boxes_cover_the_target_and_clicks_are_right(seed):
    target = balls(seed)
    left = target.copy()
    for prompt in simulate_prompts(target, (2, 1, 1), CLICKED, "a", seed):
        left[prompt.box] = False
        boxed = np.zeros_like(target)
        boxed[prompt.box] = True
        assert 1 <= len(set(prompt.foreground)) == len(prompt.foreground) <= 5
        assert 3 <= len(set(prompt.background)) <= 5
        assert all(boxed[click] and target[click] for click in prompt.foreground)
        assert all(boxed[click] and not target[click] for click in prompt.background)
    assert not left.any()


def test_each_side_is_padded_by_10_to_50_percent():
    target = np.zeros((60, 60, 60), bool)
    target[20:40, 20:40, 20:40] = True
    boxes = [simulate_prompts(target, (1, 1, 1), Prompting(), str(case), 0)[0].box for case in range(30)]
    margins = np.array([(20 - side.start, side.stop - 40) for box in boxes for side in box])
    assert (margins.min(), margins.max()) == (2, 10)
    assert (margins[:, 0] != margins[:, 1]).mean() > 0.7


def test_a_lesion_takes_in_its_specks_but_not_its_neighbours():
    target = np.zeros((50, 50, 50), bool)
    target[5:25, 5:25, 5:25] = True
    target[6:24, 6:24, 6:24] = False
    target[15, 15, 15] = target[29, 10, 10] = True  # in its hollow, and 4 mm off
    assert len(simulate_prompts(target, (1, 1, 1), CLICKED, "a", 0)) == 1
    target[10, 30, 10] = True  # 5 mm off
    assert len(simulate_prompts(target, (1, 1, 1), CLICKED, "a", 0)) == 2
    assert simulate_prompts(target & False, (1, 1, 1), CLICKED, "a", 0) == []


def test_seed_and_count_leave_the_boxes_alone_and_more_clicks_extend_fewer():
    def simulated(clicks, seed):
        return simulate_prompts(balls(1), (1, 1, 1), Prompting(clicks=clicks), "a", seed)

    few, many, moved = simulated((2, 2), 0), simulated((7, 7), 0), simulated((2, 2), 1)
    assert few == simulated((2, 2), 0) != moved
    for a, b, c, d in zip(few, many, moved, simulated(None, 5), strict=True):
        assert a.box == b.box == c.box == d.box
        assert (a.foreground, a.background) == (b.foreground[:2], b.background[:2])
    assert [len(p.background) for p in simulated((3, 9), 0)] == [len(p.background) for p in simulated((3, 9), 1)]


@pytest.fixture
def oblique(tmp_path):
    """A scan whose axes are swapped, flipped and tilted, and whose voxels hold their own index."""
    affine = nibabel.affines.from_matvec(
        nibabel.eulerangles.euler2mat(0.2, 0.1) @ [[0, 0, -3], [0.7, 0, 0], [0, 1.1, 0]], (9, -30, 4)
    )
    stored = np.arange(56 * 40 * 48, dtype=np.int32).reshape(48, 40, 56)
    nibabel.save(nibabel.Nifti1Image(stored, affine), tmp_path / "scan.nii")
    return read_volume(tmp_path / "scan.nii"), stored, affine


def test_indices_and_millimetres_name_the_voxel_that_nibabel_does(tmp_path, oblique):
    volume, stored, affine = oblique
    path, rows = tmp_path / "p.csv", {"corner": [(2, 3, 4), (12, 9, 30)], "foreground": [(5, 7, 11)]}
    for header, place in (("I,J,K", np.array), ("x,y,z", lambda index: nibabel.affines.apply_affine(affine, index))):
        lines = [f"007,a,{kind},{','.join(map(str, place(index)))}" for kind in rows for index in rows[kind]]
        path.write_text("\n".join([f"case,lesion,kind,{header}", *lines]))
        (prompt,) = read_prompts(path, "007", volume.grid)
        assert volume.array[prompt.foreground[0]] == stored[5, 7, 11]
        assert set(volume.array[prompt.box].flat) == set(stored[2:13, 3:10, 4:31].flat)


def test_writing_keeps_other_cases_and_reads_back(tmp_path, oblique):
    path, grid = tmp_path / "p.csv", oblique[0].grid
    path.write_text("case;lesion;kind;i;j;k;note\nold;1;corner;1;2;3;mine\nold;1;corner;99;5;6;\n")
    old = [Prompt((slice(3, 7), slice(2, 6), slice(1, 40)))]
    assert read_prompts(path, "old", GRID) == old
    for seed in range(2):
        prompts = simulate_prompts(balls(seed, 12, grid.shape), grid.spacing, CLICKED, "new", 0)
        write_prompts(path, "new", grid, prompts)
        write_prompts(path, "healthy", grid, [])
        assert read_prompts(path, "new", grid) == prompts
    assert (read_prompts(path, "old", GRID), read_prompts(path, "healthy", grid)) == (old, [])
    assert "mine" in path.read_text()


BOX = "a,1,corner,1,1,1\na,1,corner,5,5,5\n"


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("b,,none,,,", "no row for case a"),
        (BOX + "a,,none,,,", "line 4 says that case a has no lesion"),
        (BOX + "a,1,forground,2,2,2", "Did you mean 'foreground'"),
        (BOX + "a,1,foreground,2,2,", "line 4 needs either"),
        (BOX + "a,1,foreground,2,2,2.5", "line 4 has a fraction"),
        (BOX + "a,1,foreground,2,2,two", "line 4 has 'two'"),
        (BOX + "a,1,foreground,2,2,9", "line 4 lies outside the box"),
        (BOX + "a,1,foreground,2,2,2\na,1,background,2,2,2", "on one voxel"),
        (BOX + BOX, "two opposite corners, and has 4"),
        ("a,1,corner,-9,1,1\na,1,corner,-5,5,5", "outside the scan"),
    ],
)
def test_mistakes_are_named(tmp_path, rows, message):
    (tmp_path / "p.csv").write_text("case,lesion,kind,i,j,k\n" + rows)
    with pytest.raises(InputError, match=message):
        read_prompts(tmp_path / "p.csv", "a", GRID)
