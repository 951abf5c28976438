from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("jobs", "0017_speed_samples")]

    operations = [
        migrations.RemoveField("job", "needs_new_agent"),
        migrations.RemoveField("part", "cores_changed"),
    ]
