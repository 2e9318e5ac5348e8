"""Random networks that are worth cutting into cascades, and a check of all their plans."""

from models.layers import NONE, RELU, SAME, VALID
from npu_encode.containers.detect import open_model
from npu_encode.layers.rewrites.table import OF_SUMS
from npu_encode.schedule.planner import Strategy
from tests.support.graphs import RandomNetwork
from tests.support.oracles import largest_error, seeded_runs, simulated
from tests.support.planning import planners_of, proved_file
from tests.support.vela import build

_LAYERS = "conv conv depthwise residual residual branches max_pool average_pool add mul logistic leaky_relu pad".split()
_RARE_LAYERS = "on_the_cpu slice resize_nearest transpose_conv hard_swish transpose concatenation reverse".split()


def deep_network(seed, dtype="int8"):
    net = RandomNetwork(seed, dtype)
    x = net.input(1, net.pick(24, 33, 40), net.pick(7, 12, 16), net.pick(1, 3, 8))
    x = net.conv(x, net.pick(4, 8, 24), stride=net.pick((1, 1), (2, 2)))
    for _ in range(net.pick(3, 5, 7)):
        name = net.pick(*_LAYERS, *_LAYERS, *_RARE_LAYERS)
        if name == "on_the_cpu" and dtype == "int16":
            continue
        if name == "residual":
            wide = net.conv(x, net.pick(8, 32, 48), (1, 1), activation=net.pick(NONE, RELU))
            x = net.add(x, net.conv(net.conv(wide, None, net.pick((3, 3), (5, 5))), x.shape[3], (1, 1)))
        elif name == "branches":
            firsts = [net.conv(x, 48, (1, 1)) for _ in range(2)]
            x = net.add(*(net.conv(each, 8, padding=SAME) for each in firsts))
        elif min(x.shape[1:3]) > 3 and max(x.shape[1:3]) < 60:
            x = net.layer(name, x)
    return net.serialise(net.conv(x, 8, (1, 1), (2, 2), padding=VALID))


def proved_cascades(source, accelerator, *flags, shares=(0, 0.2, 0.5)):
    """Yields the file for rooms between the least and that of whole layers. Each gives the values of Vela's build."""
    model, runs = open_model(build(source, accelerator, *flags)), seeded_runs(source, 1)
    [planner], expected = planners_of(model), simulated(model.data, runs)
    rewrites = ()
    for rewrite in OF_SUMS:
        if rewrite.title not in [each.title for each in rewrites] and planner.applies(rewrite, rewrites):
            rewrites += (rewrite,)
    strategies = planner.with_cascades(Strategy(rewrites=rewrites))
    for number, share in enumerate(shares):
        strategy = strategies[-1 - number % len(strategies)]
        least = planner.least_bytes(strategy)
        room = least + int(share * max(planner.whole_bytes(strategy) - least, 0))
        result = proved_file(model, [point := planner.point(strategy, room)])
        assert point.cost.sram_bytes <= room or room >= model.sram_bytes  # from there on, inputs must stay whole
        assert largest_error(simulated(result.data, runs), expected) == 0
        yield result
