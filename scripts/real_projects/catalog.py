"""The projects. Each line is bash, and starts in the project's top folder unless `root` names another."""

from dataclasses import dataclass


class Online(str):
    """A step that needs the network."""


@dataclass(frozen=True)
class Project:
    make: str  # The owner runs it once in an empty folder, with the network. What git does not ignore is committed.
    steps: tuple[str, ...]  # Each must succeed. The owner repeats the last one on what the agent left.
    root: str = "."  # the folder of the repository in which the bridge and the steps start
    varies: tuple[str, ...] = ()  # globs of files whose bytes differ between any two runs


FUNCTIONS = """
sdist() {
    python3 -m pip download --quiet --no-deps --no-binary "${1%%==*}" --dest ~/sdist "$1"
    tar -xf ~/sdist/*.tar.gz --strip-components 1 --no-same-owner
}
npm_package() { tar -xf ~/"$(npm pack --silent --pack-destination ~ "$1")" --strip-components 1 --no-same-owner; }
ignore() { printf '%s\\n' "$@" >> .gitignore; }
"""
"""`make` may use these, and `$OTHER_PYTHON`, which is not on PATH."""

GIT_ROUND = (
    "git status --short",
    "git switch -c feature origin/main",
    "echo one > first.txt && git add -A && git commit -m 'Add a file'",
    "git branch -m feature topic",
    "echo two >> first.txt && echo draft > draft.txt && git stash -u",
    "git switch main && echo three > second.txt && git add -A && git commit -m 'Add another'",
    "git switch topic && git rebase main",
    "git stash pop && git add -A && git commit -m 'Finish the draft'",
    "git worktree add -b side .worktrees/side main",
    "(cd .worktrees/side/{root} && echo four > third.txt && git add -A && git commit -m Aside && git rebase topic)",
    "git merge --ff-only side && git worktree remove .worktrees/side && git branch -d side",
    "git diff --stat main",
)

PROJECTS = {
    "django": Project(
        make="""
            uv venv -q && uv pip install -q django django-environ
            .venv/bin/django-admin startproject site_config . && .venv/bin/python manage.py startapp notes
            cat >> site_config/settings.py <<END
            import environ
            env = environ.Env()
            env.read_env(BASE_DIR / ".env")
            SECRET_KEY, DEBUG = env("SECRET_KEY"), env.bool("DEBUG")
            ALLOWED_HOSTS, DATABASES = env.list("ALLOWED_HOSTS"), {"default": env.db()}
            INSTALLED_APPS += ["notes"]
            END
            cat > .env <<END
            SECRET_KEY=made-up-9f8e7d6c5b4a39281706f5e4d3c2b1a0
            DEBUG=True
            ALLOWED_HOSTS=localhost,127.0.0.1
            DATABASE_URL=sqlite:///db.sqlite3
            END
            echo 'class Note(models.Model): text = models.TextField()' >> notes/models.py
            cat >> notes/tests.py <<END
            class Pages(TestCase):
                def test_login(self): self.assertContains(self.client.get("/admin/login/"), "Log in")
            END
            ignore .env .venv db.sqlite3 __pycache__
            .venv/bin/python manage.py migrate
        """,
        steps=(
            ".venv/bin/python manage.py makemigrations --no-header notes",
            ".venv/bin/python manage.py migrate",
            ".venv/bin/python manage.py test && .venv/bin/python manage.py migrate --check",
        ),
        varies=("db.sqlite3",),
    ),
    "requests": Project(
        make="""
            sdist requests==2.32.5 && ignore .venv __pycache__ '*.egg-info'
            uv venv -q --python "$OTHER_PYTHON" && uv pip install -q -r requirements-dev.txt setuptools
        """,
        # The tests that are left out take over a minute, and some of them call other hosts.
        steps=(
            ".venv/bin/python setup.py -q build",
            ".venv/bin/pytest -q tests/test_{structures,hooks,adapters,packages}.py",
            ".venv/bin/pytest -q tests/test_requests.py -k 'tls_settings or pyopenssl or certificate_failure'",
        ),
    ),
    "uv-workspace": Project(
        make="""
            uv init -q --package --python "$OTHER_PYTHON" --vcs none api && cd api
            uv venv -q --python "$OTHER_PYTHON"
            uv init -q --lib --vcs none packages/core && uv add -q core && uv add -q --dev pytest
            printf 'import core\\ndef test_hello(): assert "core" in core.hello()\\n' > test_core.py
            cd .. && ignore .venv __pycache__ dist
        """,
        steps=(
            "(cd api && uv run api)",
            "(cd api && uv build --all-packages)",
            Online("(cd api && uv add --package core idna==3.10)"),
            "(cd api && uv run pytest -q && uv sync --check)",
        ),
        varies=("**/uv_cache.json", "**/*.dist-info/RECORD"),
    ),
    "vite": Project(
        make="""
            npm create --yes vite@latest . -- --template react-ts --no-interactive && npm install --save-dev vitest
            printf 'VITE_API_URL=https://api.example.com/v1\\nDEPLOY_TOKEN=made-up-0a1b2c3d4e5f6a7b\\n' > .env
            echo 'console.log(import.meta.env.VITE_API_URL)' >> src/main.tsx
            cat > env.test.js <<END
            import { expect, test } from 'vitest'
            test('address', () => expect(import.meta.env.VITE_API_URL).toBe('https://api.example.com/v1'))
            END
            mkdir -p .vscode && echo '{"recommendations": []}' > .vscode/extensions.json && ignore .env
        """,
        steps=("npm run build", Online("npm install ms@2.1.3"), "npx vitest run"),
        varies=("node_modules/.vite/**",),
    ),
    "pnpm-workspace": Project(
        make="""
            mkdir -p packages/shared && npm create --yes vite@latest packages/web -- -t vanilla-ts --no-interactive
            pnpm init && echo 'packages: [packages/*]' > pnpm-workspace.yaml && cd packages/shared
            echo '{"name": "shared", "version": "1.0.0", "scripts": {"test": "node --test"}}' > package.json
            pnpm add is-odd
            echo 'import("is-odd").then(odd => process.exit(odd.default(3) ? 0 : 1))' > odd.test.js
            cd ../.. && pnpm --filter web add 'shared@workspace:*' && pnpm install && ignore node_modules
        """,
        steps=(
            "pnpm install --frozen-lockfile && pnpm -r build",
            Online("pnpm --filter shared add ms@2.1.3"),
            "pnpm -r test",
        ),
        varies=("node_modules/.modules.yaml", "node_modules/.pnpm-*state*", "node_modules/.pnpm-*state*/*"),
    ),
    "monorepo-folder": Project(
        make="""
            mkdir -p apps/web libs/ms && (cd libs/ms && npm_package ms@2.1.3)
            cd apps/web && npm_package minimist@1.2.8 && npm pkg delete devDependencies scripts
            npm install --save-dev tape && ignore node_modules '*.tgz'
        """,
        steps=("npm pack", "npx tape 'test/*.js'"),
        root="apps/web",
    ),
    "go": Project(
        # The owner's module cache gets a dependency from a proxy that is a folder, so no registry is needed.
        make="""
            versions=~/proxy/example.com/words/@v module=example.com/words@v1.0.0
            mkdir -p $versions ~/$module && cp "$(go env GOROOT)"/src/container/list/list.go ~/$module
            printf 'module example.com/words\\ngo 1.22\\n' | tee ~/$module/go.mod > $versions/v1.0.0.mod
            echo '{"Version": "v1.0.0"}' > $versions/v1.0.0.info
            (cd ~ && zip -qrD $versions/v1.0.0.zip example.com)
            go mod init example.com/app && GOPROXY=file://$HOME/proxy GONOSUMDB=example.com go get $module
            echo 'package main; import "example.com/words"; func main() { println(list.New().Len()) }' > main.go
            echo 'package main; import "testing"; func TestMain(m *testing.M) { main(); m.Run() }' > main_test.go
            go mod tidy && ignore /app
        """,
        steps=("go build -trimpath", "go test -trimpath -vet=off ./..."),
    ),
    "rust": Project(
        make="cargo init --lib --name adder --vcs none && cargo generate-lockfile && ignore /target",
        steps=("cargo build", "cargo test"),
        varies=("target/**",),
    ),
    "flask": Project(
        # Its tests load a committed `.env`.
        make="""
            sdist flask==3.1.2 && ignore .venv __pycache__ dist instance
            uv venv -q && uv pip install -q -e . 'pytest<9' 'click<8.3' python-dotenv asgiref flit_core==3.12.0
        """,
        steps=("uv build --no-build-isolation --wheel", ".venv/bin/pytest -q tests/test_{cli,config,json}.py"),
    ),
    "markupsafe": Project(
        # It has a C extension.
        make="""
            sdist markupsafe==3.0.3 && ignore .venv __pycache__ '*.egg-info' '*.so' build
            uv venv -q && uv pip install -q -e . pytest setuptools
        """,
        steps=(".venv/bin/python setup.py -q build_ext --inplace --force", ".venv/bin/pytest -q"),
        varies=("build/**", "**/*.so"),
    ),
    "vue-husky": Project(
        # Each commit runs its hook.
        make="""
            npm create --yes vue@latest app -- --ts --vitest && (shopt -s dotglob && mv app/* .) && rmdir app
            git init -q -b main && npm install --save-dev husky && npx husky init
            echo 'git branch --show-current >> hooks.txt' > .husky/pre-commit && ignore hooks.txt
        """,
        steps=("npm run build-only", "npx vitest run"),
        varies=("node_modules/.vite/**",),
    ),
    "express": Project(
        make="""
            npx --yes express-generator --view=pug --git --force . && npm install dotenv supertest
            printf 'PORT=3000\\nDATABASE_URL=postgres://app:made-up-3f2a9c@db.example.com/app\\n' > .env.local
            printf 'save-exact=true\\n//npm.example.com/:_authToken=made-up-5e6f7a8b9c0d\\n' > .npmrc
            cat > app.test.js <<END
            require('dotenv').config({ path: '.env.local' })
            require('node:test')('home', () => {
              require('node:assert').equal(new URL(process.env.DATABASE_URL).protocol, 'postgres:')
              return require('supertest')(require('./app')).get('/').expect(200)
            })
            END
            ignore .env.local .npmrc
        """,
        steps=(Online("npm install uuid@11.1.0"), "npm pack --dry-run", "node --test"),
    ),
}
