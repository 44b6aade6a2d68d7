"""The protocol package has the A2A and MCP message types, and a codec for each A2A binding. It does no I/O.

`model.py` is A2A 1.0's model, which is the only one. A codec maps it to a binding, for callers and agents alike, and a
dialect rewrites its JSON for a version. `repair/` corrects what agents send in another form.

To add a binding, write a `BindingCodec` in NAME_binding.py, list it in `bindings.py`, and give it an exchange in edge/.
A binding that is not plain HTTP also needs a transport of its own, as upstream/a2a/grpc_transport.py is.
"""
