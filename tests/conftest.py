import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or ONNX Runtime reports each model that it loads to its makers
