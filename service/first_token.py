"""`python -m service.first_token` gives a new team server its admin, and does nothing on later starts."""

from service.api.accounts.tokens import create_token, token_required
from workers.settings import load_settings
from workers.store.database import open_database


def main() -> None:
    with open_database(load_settings()).connect() as db:
        if not token_required(db):
            print(create_token("admin", admin=True))


if __name__ == "__main__":
    main()
