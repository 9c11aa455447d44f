def test_models_and_their_features(knows):
    setup = """
        import timm
        x = torch.rand(2, 1, 32, 32)
        model = timm.create_model("resnet10t", in_chans=1, num_classes=5)
        maps = timm.create_model("resnet10t", in_chans=1, features_only=True)
        patches = timm.create_model("vit_tiny_patch16_224", img_size=32, in_chans=1, depth=1)
        patches.reset_classifier(0)
    """
    results = ["model(x)", "model.forward_features(x)", "maps(x)[1]", "patches(x)", "torch.ones(model.num_features)"]
    knows(setup, [*results, "torch.ones(maps.feature_info.channels()[1])"])


def test_a_head_on_a_backbone(finds):
    program = """
        import timm
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.body = timm.create_model("resnet10t", pretrained=False, num_classes=0)
                self.head = nn.Linear(1280, 2)
            def forward(self, x):
                return self.head(self.body(x))  # linear-size
        Net()(torch.rand(2, 3, 32, 32))
    """
    finds(program, "1280", "self.body.num_features")
