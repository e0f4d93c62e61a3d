"""Wagtail, on Django. `migrate` installs it, `work` publishes a page and counts them, and `test` uses a test database."""

import os
import pathlib
import sys

import dj_database_url
import django
from django.conf import settings
from django.core.management import call_command

WAGTAIL = ["wagtail", *(f"wagtail.{name}" for name in ["admin", "documents", "images", "search", "users"]), "taggit"]
settings.configure(
    DATABASES={"default": dj_database_url.parse((pathlib.Path(os.environ["SECRET"]) / "uri").read_text())},
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", *([] if sys.argv[1] == "test" else WAGTAIL)],
    STATIC_URL="/static/",
    SECRET_KEY="test",
    TIME_ZONE="Europe/Paris",
    ROOT_URLCONF="wagtail.urls",
)
django.setup()

if sys.argv[1] == "migrate":
    call_command("migrate", verbosity=0)
elif sys.argv[1] == "test":
    from django.db import connection

    name = connection.settings_dict["NAME"]
    connection.creation.create_test_db(verbosity=0, serialize=False)
    connection.creation.destroy_test_db(name, verbosity=0)
else:
    from django.db.models.functions import TruncDate
    from wagtail.models import Page

    page = Page.objects.get(depth=2).add_child(instance=Page(title=f"Zoë's news {Page.objects.count()}"))
    page.save_revision().publish()
    # On MySQL a day in a named time zone is NULL unless the zones are loaded.
    published = Page.objects.filter(depth=3).annotate(day=TruncDate("first_published_at")).filter(day__isnull=False)
    print(published.count())
