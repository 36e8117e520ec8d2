"""Writes small .tflite files, for the kinds of model that the shared ones lack."""

from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema


class Model:
    """One subgraph. A tensor is its index, and types and ops go by the schema's names."""

    def __init__(self):
        self.graph = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[], name="main")
        self.model = schema.ModelT(version=3, operatorCodes=[], subgraphs=[self.graph], buffers=[schema.BufferT()])

    def tensor(self, name, kind, shape, buffer=0):
        kind = getattr(schema.TensorType, kind)
        self.graph.tensors.append(schema.TensorT(shape=list(shape), type=kind, name=name, buffer=buffer))
        return len(self.graph.tensors) - 1

    def input(self, name, kind="FLOAT32", shape=(1, 4)):
        self.graph.inputs.append(self.tensor(name, kind, shape))
        return self.graph.inputs[-1]

    def constant(self, values):
        self.model.buffers.append(schema.BufferT(data=np.frombuffer(values.tobytes(), np.uint8)))
        buffer = len(self.model.buffers) - 1
        return self.tensor(f"constant{buffer}", values.dtype.name.upper(), values.shape, buffer)

    def op(self, name, inputs, kind="FLOAT32", shape=(1, 4), options=None):
        """A name that the schema lacks is a custom op."""
        code = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        custom = name if code == schema.BuiltinOperator.CUSTOM else None
        codes, number = self.model.operatorCodes, len(self.graph.operators)
        codes.append(schema.OperatorCodeT(deprecatedBuiltinCode=min(code, 127), builtinCode=code, customCode=custom))
        output = self.tensor(f"{name.lower()}{number}", kind, shape)
        operator = schema.OperatorT(opcodeIndex=number, inputs=inputs, outputs=[output], builtinOptions=options)
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T"))
        self.graph.operators.append(operator)
        return output

    def save(self, *outputs, signature=None):
        """`signature` is the names of its inputs and those of its outputs, each with its tensor."""
        self.graph.outputs = list(outputs)
        if signature:
            inputs, outputs = ([schema.TensorMapT(name, at) for name, at in names.items()] for names in signature)
            self.model.signatureDefs = [schema.SignatureDefT(inputs=inputs, outputs=outputs, signatureKey="serve")]
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        Path("made.tflite").write_bytes(builder.Output())
        return "made.tflite"
