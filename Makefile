# ENV=conda needs conda, mamba or micromamba; ENV=venv needs only Python and pip.
# Set with := so that a shell's own ENV variable is ignored; `make ENV=venv` still overrides it.
ENV := conda
RUN = tools/environment.sh $(ENV)

.PHONY: demo test lint shell

demo:
	$(RUN) geodtm demo

test:
	$(RUN) pytest

lint:
	tools/environment.sh venv sh -c 'ruff check . && ruff format --check . && mypy && lint-imports'

shell:
	$(RUN) $${SHELL:-sh}
