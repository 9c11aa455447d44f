"""A contract on a pretrained model. Needs `pip install transformers`, and downloads about 100 MB."""

import torch
from transformers import AutoModelForImageClassification

import shapecontracts as sc

model = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50").eval()
print("The classifier takes", sc.infer_in_features(model, (1, 3, 224, 224)), "features.")

images = torch.rand(2, 3, 224, 224)
before = model(images).logits
sc.attach(model, "pixel_values: batch 3 h w -> logits: batch 1000")
print("Same logits with the contract:", torch.equal(model(images).logits, before))

photos = images.permute(0, 2, 3, 1)
try:
    model(photos)
except sc.ShapeError as error:
    print(error)
