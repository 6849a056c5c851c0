"""What user code may ask of the engine, with one module for each feature.

A request is a small record whose base class names the type of its answer. User code passes it to
`Host.ask`, and the `RequestHandler` that has registered for its type answers it.
"""
