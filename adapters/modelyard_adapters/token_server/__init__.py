"""What the vLLM and SGLang adapters share. Both servers take token ids, and stream token ids.

So the model's tokenizer runs here. A server's own text is never read, and each adapter only writes
a `Run` as a request, and reads the reply as `Step`s.

    TokenServer.generate -> Reply.outputs -> stream (vllm.py, sglang.py) -> Detokenizer.add
"""
