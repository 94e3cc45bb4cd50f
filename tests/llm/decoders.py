"""Generated decoders with a key-value cache, spelt as Optimum exports them, with a tokenizer and some text."""

from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

PAST, NEW = "past_sequence_length", "sequence_length"


@dataclass(frozen=True)
class Recipe:
    layers: int = 2
    width: int = 40
    heads: int = 4
    cache_heads: int = 2
    head_size: int = 12
    hidden: int = 72
    vocabulary: int = 300
    activation: str = "silu"
    gated: bool = True
    layer_norm: bool = False
    rotary: bool = True
    biases: tuple = ()
    head_norm: bool = False
    tied: bool = True
    fused: bool = False
    """With the ops that ONNX Runtime's tools write."""
    outlier: float = 0
    """One hidden channel of each block is this many times the others, and so is one channel of a few embeddings."""
    window: int = 0
    dtype: str = "float32"
    int8_weights: bool = False
    positions: int = 64


LLAMA = Recipe()
QWEN2 = Recipe(layers=3, heads=3, cache_heads=1, head_size=16, width=48, biases=("q", "k", "v"))
QWEN3 = Recipe(head_norm=True, tied=False)
GPT2 = Recipe(
    width=48,
    cache_heads=4,
    activation="gelu_tanh",
    gated=False,
    layer_norm=True,
    rotary=False,
    biases=("q", "k", "v", "o", "up", "down"),
)


class Writer:
    def __init__(self, recipe, store):
        self.recipe, self.store, self.nodes, self.weights = recipe, store, [], []
        self.random = np.random.default_rng(0)

    def op(self, kind, *inputs, name=None, outputs=1, domain=None, **attributes):
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        results = name or [f"{kind}_{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(kind, names, results, f"/{results[0]}", domain=domain, **attributes))
        return results[0] if len(results) == 1 else results

    def constant(self, value):
        array = np.asarray(value)
        array = array.astype(self.recipe.dtype, copy=False) if array.dtype.kind == "f" else array
        self.weights.append(self.store(array, f"weight_{len(self.weights)}"))
        return self.weights[-1].name

    def noise(self, *shape, size=1.0):
        return self.random.standard_normal(shape, np.float32) * np.float32(size)

    def linear(self, x, role, inputs, outputs, gains=1):
        weights = self.noise(inputs, outputs, size=inputs**-0.5) * np.float32(gains)
        if self.recipe.int8_weights:
            steps = np.abs(weights).max(0) / 127
            weights = self.op("DequantizeLinear", np.rint(weights / steps).astype(np.int8), steps, axis=1)
        y = self.op("MatMul", x, weights)
        return self.op("Add", y, self.noise(outputs, size=0.5)) if role in self.recipe.biases else y

    def norm(self, x, width, centred):
        gain = 1 + self.noise(width, size=0.2)
        if centred:
            return self.op("LayerNormalization", x, gain, self.noise(width, size=0.2), epsilon=1e-5)
        if self.recipe.fused:
            return self.op("SimplifiedLayerNormalization", x, gain, epsilon=1e-5, axis=-1)
        mean_square = self.op("ReduceMean", self.op("Pow", x, 2.0), [-1])
        return self.op(
            "Mul", gain, self.op("Mul", x, self.op("Div", 1.0, self.op("Sqrt", self.op("Add", mean_square, 1e-5))))
        )

    def angles(self):
        size = self.recipe.head_size
        return np.arange(self.recipe.positions)[:, None] * 1e4 ** (-np.arange(0, size, 2) / size)

    def heads(self, x, count, turns):
        recipe, half = self.recipe, self.recipe.head_size // 2
        x = self.op("Transpose", self.op("Reshape", x, [0, 0, count, recipe.head_size]), perm=[0, 2, 1, 3])
        x = self.norm(x, recipe.head_size, False) if turns and recipe.head_norm else x
        if not (turns and recipe.rotary):
            return x
        first, second = (self.op("Slice", x, [start], [start + half], [3]) for start in (0, half))
        crossed = self.op("Concat", self.op("Neg", second), first, axis=3)
        return self.op("Add", self.op("Mul", x, self.cos), self.op("Mul", crossed, self.sin))

    def attention(self, x, layer):
        recipe, size = self.recipe, self.recipe.head_size
        counts = {"q": recipe.heads, "k": recipe.cache_heads, "v": recipe.cache_heads}
        q, k, v = (self.linear(x, role, recipe.width, count * size) for role, count in counts.items())
        past, present = (
            [f"{side}.{layer}.{kind}" for kind in ("key", "value")] for side in ("past_key_values", "present")
        )
        if recipe.fused:
            tables = np.cos(self.angles()), np.sin(self.angles())
            settings = {"num_heads": recipe.heads, "kv_num_heads": recipe.cache_heads, "do_rotary": 1}
            operands, names = (q, k, v, *past, *self.lengths, *tables), [f"attended_{layer}", *present]
            return self.op("GroupQueryAttention", *operands, name=names, domain="com.microsoft", **settings)[0]
        q, k, v = (
            self.heads(y, count, role != "v") for y, (role, count) in zip((q, k, v), counts.items(), strict=True)
        )
        k, v = (
            self.op("Concat", old, y, axis=2, name=[new]) for old, y, new in zip(past, (k, v), present, strict=True)
        )
        shared = np.arange(recipe.heads) // (recipe.heads // recipe.cache_heads)
        k, v = (self.op("Gather", y, shared, axis=1) for y in (k, v))
        scores = self.op("Mul", self.op("MatMul", q, self.op("Transpose", k, perm=[0, 1, 3, 2])), size**-0.5)
        mixed = self.op("MatMul", self.op("Softmax", self.op("Add", scores, self.mask), axis=-1), v)
        return self.op("Reshape", self.op("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, recipe.heads * size])

    def activation(self, x):
        match self.recipe.activation:
            case "silu":
                return self.op("Mul", x, self.op("Sigmoid", x))
            case "gelu_tanh":
                cubic = self.op("Add", x, self.op("Mul", self.op("Pow", x, 3.0), 0.044715))
                step = self.op("Tanh", self.op("Mul", cubic, (2 / np.pi) ** 0.5))
            case "gelu":
                step = self.op("Erf", self.op("Div", x, 2**0.5))
            case other:
                return self.op(other.capitalize(), x)
        return self.op("Mul", self.op("Mul", x, 0.5), self.op("Add", step, 1.0))

    def masks(self):
        total = self.op("Gather", self.op("Shape", "attention_mask"), 1)
        count = self.op("Sub", self.op("ReduceSum", "attention_mask", [1], keepdims=0), 1)
        self.lengths = [self.op("Cast", x, to=TensorProto.INT32) for x in (count, total)]
        age = self.op("Sub", self.op("Unsqueeze", "position_ids", [1, 3]), self.op("Range", 0, total, 1))
        seen = self.op("And", self.op("GreaterOrEqual", age, 0), self.op("Less", age, self.recipe.window or 1 << 30))
        present = self.op("Cast", self.op("Unsqueeze", "attention_mask", [1, 2]), to=TensorProto.BOOL)
        self.mask = self.op("Where", self.op("And", seen, present), 0.0, float(np.finfo(self.recipe.dtype).min))
        self.cos, self.sin = (
            self.op("Unsqueeze", self.op("Gather", np.tile(turn(self.angles()), 2), "position_ids"), [1])
            for turn in (np.cos, np.sin)
        )

    def write(self):
        recipe, width = self.recipe, self.recipe.width
        self.masks()
        embeddings = self.noise(recipe.vocabulary, width, size=0.3)
        embeddings[::9, 0] *= recipe.outlier or 1
        table = self.constant(embeddings)
        x = self.op("Gather", table, "input_ids")
        if not recipe.rotary:
            x = self.op("Add", x, self.op("Gather", self.noise(recipe.positions, width, size=0.2), "position_ids"))
        for layer in range(recipe.layers):
            attended = self.attention(self.norm(x, width, recipe.layer_norm), layer)
            x = self.op("Add", x, self.linear(attended, "o", recipe.heads * recipe.head_size, width))
            normed, gains = self.norm(x, width, recipe.layer_norm), np.ones(recipe.hidden)
            gains[0] = recipe.outlier or 1
            hidden = self.activation(self.linear(normed, "up", width, recipe.hidden))
            if recipe.gated:
                hidden = self.op("Mul", hidden, self.linear(normed, "up", width, recipe.hidden, gains))
            x = self.op("Add", x, self.linear(hidden, "down", recipe.hidden, width, 1 / gains[:, None]))
        head = self.op("Transpose", table) if recipe.tied else self.noise(width, recipe.vocabulary, size=0.3)
        self.op("MatMul", self.norm(x, width, recipe.layer_norm), head, name=["logits"])


def decoder_model(recipe, store=numpy_helper.from_array):
    """`store` makes a tensor of an array and its name."""
    writer, kind = Writer(recipe, store), helper.np_dtype_to_tensor_dtype(np.dtype(recipe.dtype))
    writer.write()
    total, caches = f"{PAST} + {NEW}", [f"{layer}.{x}" for layer in range(recipe.layers) for x in ("key", "value")]

    def port(name, type, *shape):
        return helper.make_tensor_value_info(name, type, ["batch_size", *shape])

    lengths = {"input_ids": NEW, "attention_mask": total, "position_ids": NEW}
    inputs = [port(name, TensorProto.INT64, length) for name, length in lengths.items()]
    inputs += [port(f"past_key_values.{x}", kind, recipe.cache_heads, PAST, recipe.head_size) for x in caches]
    outputs = [port("logits", kind, NEW, recipe.vocabulary)]
    outputs += [port(f"present.{x}", kind, recipe.cache_heads, total, recipe.head_size) for x in caches]
    opsets = [helper.make_opsetid("", 19), *[helper.make_opsetid("com.microsoft", 1)] * recipe.fused]
    graph = helper.make_graph(writer.nodes, "decoder", inputs, outputs, writer.weights)
    return helper.make_model(graph, opset_imports=opsets, ir_version=9)


def byte_tokenizer():
    """A token for each byte, and one that ends a text."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({symbol: index for index, symbol in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|endoftext|>"])
    return tokenizer


def some_text(length=1200, seed=1):
    return "".join(np.random.default_rng(seed).choice([*map(chr, range(32, 127)), "\n", "é", "語"], length))


def write_surroundings(folder):
    byte_tokenizer().save(str(folder / "tokenizer.json"))
    (folder / "text.txt").write_text(some_text(), encoding="utf-8")


def write_folder(folder, recipe, **saving):
    """model.onnx, tokenizer.json and text.txt."""
    folder.mkdir(exist_ok=True)
    onnx.save(decoder_model(recipe), folder / "model.onnx", **saving)
    write_surroundings(folder)
    return folder


def float_logits(path, tokens):
    """ONNX Runtime's, a token at a time, with its own cache fed back."""
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, settings)
    past = {
        x.name: np.zeros((1, x.shape[1], 0, x.shape[3]), "f2" if "16" in x.type else "f4")
        for x in session.get_inputs()[3:]
    }
    rows = []
    for position, token in enumerate(tokens):
        feed = {"input_ids": [[token]], "attention_mask": [[1] * (position + 1)], "position_ids": [[position]]}
        logits, *present = session.run(None, {name: np.array(value) for name, value in feed.items()} | past)
        past = dict(zip(past, present, strict=True))
        rows.append(logits[0, 0])
    return np.array(rows, np.float32)
