environment lint ruff==0.17.8 mypy==2.5.0 -r tests/examples/requirements.txt
target/venv/lint/bin/ruff check
target/venv/lint/bin/ruff format --check
# Each folder is a program of its own, whose modules import each other by plain name.
git ls-files '*.py' | xargs dirname | sort -u | xargs -n 1 target/venv/lint/bin/mypy
