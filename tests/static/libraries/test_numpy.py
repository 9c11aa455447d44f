SETUP = """
    import numpy as np
    rng = np.random.default_rng(0)
    a, ids = np.random.rand(6, 4), np.arange(6)
"""


def test_making_arrays(knows):
    made = """np.zeros((2, 3)); np.ones(4, dtype=np.float32); np.empty([2, 2], "int32"); np.eye(3); ids
        np.array([[1, 2], [3, 4]]); np.array([1, 2.5]); np.asarray([a, a], dtype=float); np.linspace(0, 1, 7)
        np.full((2, 5), 1, dtype=np.uint8); np.float32(a); np.random.randn(3, 2); np.random.randint(0, 5, 8)
        np.random.randint(5, size=(2, 3), dtype=np.int32); np.random.normal(0, 1, (4, 1)); np.random.choice(9, 4)
        np.random.permutation(6); rng.normal(size=(5, 2)); rng.integers(0, 3, 7); rng.choice([0.5, 2.0], size=3)"""
    knows(SETUP, made.replace("\n        ", "; ").split("; "))


def test_computing_with_arrays(knows):
    computed = """a.T; a.astype(np.float32); a.reshape(-1, 2, 2); a.transpose(1, 0); a[:, None]; a[1:4, ::2]; a[ids[:2]]
        a[..., np.newaxis]; a.mean(axis=0); a.argmax(1); a > 0.5; (a - a.mean(0)) / a.std(0); ids / 2; ids * 2; a @ a.T
        np.stack([a, a], axis=1); np.concatenate([a, a], 1); np.vstack([a, a]); np.expand_dims(a, 0); np.sin(ids)
        np.pad(a, 1); np.pad(a, ((1, 2), (0, 3))); np.where(a > 0, 1.0, 0.0); np.tile(ids, (2, 1)); np.eye(6)[ids]
        np.array([row[:2] for row in a]); torch.ones(np.prod(a.shape)); torch.ones(2, 3).numpy().flatten()"""
    knows(SETUP, computed.replace("\n        ", "; ").split("; "), partly=["a[a[:, 0] > 0.5]"])


def test_a_number_beside_a_list_of_indices(knows):
    indices = ["0, :, [1, 2, 3]", "ids[1], :, ids[:2]", ":, 0, [1, 2]", "[0, 1], 2", "0, ..., [[1], [2]]", "0, :, 1"]
    knows(SETUP, [f"np.zeros((5, 6, 7))[{index}]" for index in indices])


def test_an_array_that_keeps_a_narrow_dtype(knows):
    setup = f"""{SETUP}
    singles, levels = a.astype(np.float32), a.astype(np.int16)
    singles -= a.mean(0)
    """
    knows(setup, ["singles"], partly=["np.sqrt(levels)", "np.square(levels)"])


def test_doubles_reach_a_layer(finds):
    program = f"{SETUP}\n    nn.Linear(4, 2)(torch.from_numpy(a))  # dtype"
    finds(program, "from_numpy(a)", "FloatTensor(a)")


def test_an_array_from_a_file_has_what_the_code_gives_it(finds, tmp_path):
    program = f"""{SETUP}
    np.save("rows.npy", a)
    rows = torch.tensor(np.load("rows.npy").reshape(-1, 8), dtype=torch.float32)
    nn.Linear(4, 2)(rows)  # linear-size
    """
    finds(program, "Linear(4", "Linear(8")
