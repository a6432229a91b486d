"""The reverse-mode kernel: a discrete adjoint over the accepted steps.

With one tangent, the driver is a linear map from that tangent's seed to the change in a loss, and
the gradient is that map's transpose. So the driver is built in forward mode, and `ir.reverse` takes
each of its sections back in the tangents alone. No rule for a method, an event or a summary is
written again, and the root search and the controller, which no tangent enters, are not reversed.
"""
