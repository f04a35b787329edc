"""Runs inside a toolchain: reads /work/in/model, writes /work/out, and answers in answer.json."""
