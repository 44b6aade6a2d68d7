"""The protocol package has the A2A and MCP message types, and a codec for each A2A binding. It does no I/O.

`model.py` is A2A 1.0's model, which is the only one. A codec maps it to a binding, for callers and agents alike, and a
dialect rewrites its JSON for a version. `repair/` corrects what agents send in another form.

To add a binding, write a `BindingCodec` in NAME_binding.py, list it in `bindings.py`, and give it an exchange in edge/.
A binding that is not plain HTTP, such as gRPC, also needs a transport in upstream/a2a/client.py.
"""
