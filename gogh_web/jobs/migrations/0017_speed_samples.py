from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("jobs", "0016_save_result")]

    operations = [migrations.RenameField("part", "stretches", "speed_samples")]
