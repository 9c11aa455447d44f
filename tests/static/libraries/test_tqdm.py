import pytest


@pytest.mark.parametrize(
    "loop",
    [
        "for x in tqdm(batches, desc='training'):",
        "for step, x in enumerate(bar := tqdm(batches)):",
        "for step, x in tqdm(enumerate(batches), total=len(batches)):",
        "for step, x in zip(trange(2), batches):",
    ],
)
def test_a_bar_hands_on_its_items(loop, finds):
    program = f"""
        from tqdm.auto import tqdm, trange
        batches = [torch.ones(4, 3), torch.ones(2, 3)]
        {loop}
            nn.Linear(5, 1)(x)  # linear-size
    """
    finds(program, "Linear(5", "Linear(3")
