"""Small ONNX models from their text form, and their comparison with ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime

import anyshape


def parse(text, opset=17, weights=None):
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1, "com.microsoft" : 1]>\n'
    model = onnx.parser.parse_model(header + text)
    for name, values in (weights or {}).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(values), name))
    return model


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def session(model, optimizes=True):
    options = onnxruntime.SessionOptions()
    if not optimizes:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options)


def assert_agrees(exe, reference, inputs, tolerance=1e-5):
    """Within `tolerance` of the scale of each output. Returns the outputs."""
    names = [each.name for each in reference.get_inputs()]
    feed = inputs if isinstance(inputs, dict) else dict(zip(names, inputs, strict=True))
    feed = {name: np.asarray(value) for name, value in feed.items()}
    found = exe(**feed)
    assert list(found) == [each.name for each in reference.get_outputs()]
    for (name, ours), theirs in zip(found.items(), reference.run(None, feed), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), name
        scale = np.abs(theirs).max(initial=0) if theirs.dtype.kind == "f" else 0
        np.testing.assert_allclose(ours, theirs, 0, tolerance * scale, err_msg=name)
    return found


def check(model, *calls):
    """One binary gives ONNX Runtime's answer to each tuple of arguments."""
    exe, reference = anyshape.compile_model(model), session(model)
    for inputs in calls:
        assert_agrees(exe, reference, inputs)
    return exe
