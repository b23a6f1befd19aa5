"""The model behind a web endpoint. It needs `pip install flask`.

python examples/web_endpoint.py
curl --data-binary @photo.jpg "http://127.0.0.1:8000/graph?class=person&class=horse&predicate=riding"
"""

import argparse
from typing import Any

from flask import Flask, request

from maskrcnn_benchmark import InputError, Predictor

MOST_BYTES = 20_000_000  # a larger upload is refused
MOST_NAMES = 200


def names_in(parameter: str) -> list[str]:
    return [name for value in request.args.getlist(parameter) for name in value.split(",")]


def make_app(predictor: Predictor) -> Flask:
    app = Flask(__name__)
    app.config["MAX_CONTENT_LENGTH"] = MOST_BYTES

    @app.post("/graph")
    def graph() -> dict[str, Any]:
        classes, predicates = names_in("class"), names_in("predicate")
        if len(classes) + len(predicates) > MOST_NAMES:
            raise InputError(f"the limit is {MOST_NAMES} names")
        # Always bytes: a text from a request would be taken for a path on this machine.
        found = predictor(request.get_data(), classes=classes or None, predicates=predicates or None)
        likely = found.likely()
        return likely.to_dict() | {"sentences": likely.sentences()}

    @app.errorhandler(InputError)
    def bad_input(error: InputError) -> tuple[dict[str, str], int]:
        return {"error": str(error)}, 400

    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--weights", help="by default, the ready model")
    parser.add_argument("--host", default="127.0.0.1", help="by default, only this machine can connect")
    parser.add_argument("--port", type=int, default=8000)
    arguments = parser.parse_args()
    make_app(Predictor(arguments.weights)).run(arguments.host, arguments.port, debug=False)
