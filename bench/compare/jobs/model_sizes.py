"""Names the models that both frameworks train, and gives their sizes and a rank's batch."""

RESNET, TRANSFORMER, SMALL = MODELS = ["ResNet-50", "transformer", "small layers"]

IMAGES, SIDE, CLASSES = 4, 64, 1000
BLOCKS, WIDTH, HEADS, TOKENS = 4, 512, 8, 16  # 12.6 million weights
SMALL_LAYERS, SMALL_WIDTH, SMALL_BATCH = 500, 16, 8  # 1,000 tensors
LEARNING_RATE, MOMENTUM = 1e-5, 0.9  # of SGD
