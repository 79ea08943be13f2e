"""The peer of our service: FastAPI around `generate`. Usage: wrapper.py LRTA_RUN PORT"""

import sys
from pathlib import Path

import plain
import torch
import uvicorn
from fastapi import FastAPI, UploadFile

from lrta import Reporter
from lrta.images.io import ImageBytes

run = Path(sys.argv[1])
port = int(sys.argv[2])
reporter = Reporter.load(run)
model = plain.load_model(run)
app = FastAPI()


@app.post("/v1/reports")
async def create_report(images: list[UploadFile]):
    """Handle one request at a time, to avoid contention for the cores."""
    study = reporter.read_study([ImageBytes(image.filename, await image.read()) for image in images])
    with torch.inference_mode():
        features = reporter.encode([study])[0].unbatch()[0]
        tagger = reporter.generator.tagger
        tags = tagger.select_tags(tagger.predict_probabilities(features))
    tokens = plain.generate(model, features, [tags], max_new_tokens=reporter.generator.config.max_tokens)
    return model.vocabulary.decode(tokens[0].tolist())


uvicorn.run(app, port=port, log_level="error")
