from django.apps import AppConfig


class TasksConfig(AppConfig):
    name = "gogh_web.tasks"
    label = "duties"  # databases and backups have it in their tables' names
