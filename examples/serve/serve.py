"""A web service that classifies the image in a request's body. README.md says how to run it."""

import contextlib
import os
from collections.abc import AsyncIterator
from typing import Any

from fastapi import FastAPI, HTTPException, Request
from fastapi.concurrency import run_in_threadpool

import boostcl_jax


@contextlib.asynccontextmanager
async def load_model(app: FastAPI) -> AsyncIterator[None]:
    """Runs in each worker, after any fork, which JAX would not survive."""
    app.state.model = boostcl_jax.load(os.environ["MODEL"])
    yield


app = FastAPI(lifespan=load_model)


@app.post("/predict")
async def predict(request: Request) -> dict[str, Any]:
    """Answers with the likeliest class and its confidence, or with status 422 if the body is no image."""
    model = app.state.model
    try:
        [probabilities] = await run_in_threadpool(model.predict_proba, [await request.body()])
    except boostcl_jax.UserError as error:
        raise HTTPException(422, str(error)) from error
    return {"label": model.classes[probabilities.argmax()], "confidence": float(probabilities.max())}
