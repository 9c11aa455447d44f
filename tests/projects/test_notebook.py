import re

from jupyter_client.manager import start_new_kernel

CELLS = [
    """
import torch, shapecontracts as sc
from jaxtyping import Float
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = torch.nn.Linear(3, 1)
    @sc.contract
    def forward(self, x: Float[torch.Tensor, "batch d"]):
        return self.fc(x)
""",
    "Net()(torch.ones(3))",
    "model = Net()\nwith sc.explain():\n    model(torch.ones(2, 4))",
    "sc.trace(Net(), (2, 3))",
]


def test_contracts_explain_and_trace_in_a_real_kernel():
    manager, client = start_new_kernel()
    outputs = []

    def keep(message):
        if message["msg_type"] in ("error", "execute_result"):
            outputs.append(message["content"])

    try:
        for cell in CELLS:
            client.execute_interactive(cell.strip(), output_hook=keep, timeout=120)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    broken, explained, table = outputs
    assert broken["evalue"].startswith("In[2]:1: error: Net.forward: x has 1 axis")
    assert "\n    Net()(torch.ones(3))\n" in broken["evalue"]
    shown = re.sub(r"\x1b\[[\d;]*m", "", "\n".join(explained["traceback"]))
    assert (
        "In[1]:9: error: fc (Linear) expects 3 features but receives 4  [linear-size]\n    return self.fc(x)" in shown
    )
    assert "In[1]:6: note: fc is built here" in shown
    assert "batch=2 d=3</td>" in table["data"]["text/html"]
