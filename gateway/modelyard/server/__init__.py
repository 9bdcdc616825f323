"""The HTTP server.

`daemon` puts the `app` on a socket. The app opens each request, checks its key with `access`, and
calls the handler of its `route`. `limits` and `counters` hold a key to its limits, `replies`
answers a protocol's exchange, and `streaming` writes a reply as it comes. Each of the others has
the routes of one feature, which `App.__init__` lists.
"""
