"""Cfg text with the layers of AlexeyAB's yolov4.cfg and yolov4-tiny.cfg."""

ANCHORS = "12,16,19,36,40,28,36,75,76,55,72,146,142,110,192,243,459,401"
TINY_ANCHORS = "10,14,23,27,37,58,81,82,135,169,344,319"


class CfgBuilder:
    """Appends sections. Each method returns the index of the last layer that it added."""

    def __init__(self, size):
        self.sections = [f"[net]\nwidth={size}\nheight={size}\nchannels=3"]

    def add(self, name, **options):
        self.sections.append("\n".join([f"[{name}]", *(f"{k}={v}" for k, v in options.items())]))
        return len(self.sections) - 2

    def add_conv(self, filters, size, stride=1, activation="leaky"):
        options = {"filters": filters, "size": size, "stride": stride, "activation": activation}
        return self.add("convolutional", batch_normalize=1, pad=1, **options)

    def add_bottleneck(self, filters, layer_count):
        for index in range(layer_count):
            last_index = self.add_conv(2 * filters, 3) if index % 2 else self.add_conv(filters, 1)
        return last_index

    def add_route(self, *sources, **options):
        return self.add("route", layers=",".join(map(str, sources)), **options)

    def add_head(self, filters, anchors, mask, scale_xy):
        self.add_conv(filters, 3)
        self.add("convolutional", filters=255, size=1, activation="linear")
        options = {"anchors": anchors, "num": anchors.count(",") // 2 + 1, "scale_x_y": scale_xy}
        return self.add("yolo", classes=80, mask=mask, nms_kind="greedynms", **options)

    def build(self):
        return "\n\n".join(self.sections) + "\n"


def build_yolov4_cfg():
    builder = CfgBuilder(608)
    builder.add_conv(32, 3, activation="mish")
    stages = []
    for filters, block_count in ((64, 1), (128, 2), (256, 8), (512, 8), (1024, 4)):
        width = max(filters // 2, 64)
        builder.add_conv(filters, 3, 2, "mish")
        bypass = builder.add_conv(width, 1, activation="mish")
        builder.add_route(-2)
        builder.add_conv(width, 1, activation="mish")
        for _ in range(block_count):
            builder.add_conv(filters // 2, 1, activation="mish")
            builder.add_conv(width, 3, activation="mish")
            builder.add("shortcut", **{"from": -3}, activation="linear")
        builder.add_route(builder.add_conv(width, 1, activation="mish"), bypass)
        stages.append(builder.add_conv(filters, 1, activation="mish"))
    pyramid = [builder.add_bottleneck(512, 3)]
    for size in (5, 9, 13):
        if size > 5:
            builder.add_route(pyramid[0])
        pyramid.append(builder.add("maxpool", size=size, stride=1))
    builder.add_route(*reversed(pyramid))
    top_down = [builder.add_bottleneck(512, 3)]
    for filters, stage in ((256, stages[3]), (128, stages[2])):
        builder.add_conv(filters, 1)
        upsampled = builder.add("upsample", stride=2)
        builder.add_route(stage)
        builder.add_route(builder.add_conv(filters, 1), upsampled)
        top_down.append(builder.add_bottleneck(filters, 5))
    builder.add_head(256, ANCHORS, "0,1,2", 1.2)
    for level, filters, mask, scale_xy in ((1, 256, "3,4,5", 1.1), (0, 512, "6,7,8", 1.05)):
        builder.add_route(-4)
        builder.add_route(builder.add_conv(filters, 3, 2), top_down[level])
        builder.add_bottleneck(filters, 5)
        builder.add_head(2 * filters, ANCHORS, mask, scale_xy)
    return builder.build()


def build_yolov4_tiny_cfg():
    builder = CfgBuilder(416)
    builder.add_conv(32, 3, 2)
    builder.add_conv(64, 3, 2)
    for filters in (64, 128, 256):
        block_input = builder.add_conv(filters, 3)
        builder.add_route(-1, groups=2, group_id=1)
        builder.add_conv(filters // 2, 3)
        builder.add_conv(filters // 2, 3)
        builder.add_route(-1, -2)
        stage = builder.add_conv(filters, 1)
        builder.add_route(block_input, stage)
        builder.add("maxpool", size=2, stride=2)
    builder.add_conv(512, 3)
    builder.add_conv(256, 1)
    builder.add_head(512, TINY_ANCHORS, "3,4,5", 1.05)
    builder.add_route(-4)
    builder.add_conv(128, 1)
    builder.add_route(builder.add("upsample", stride=2), stage)
    builder.add_head(256, TINY_ANCHORS, "1,2,3", 1.05)
    return builder.build()
