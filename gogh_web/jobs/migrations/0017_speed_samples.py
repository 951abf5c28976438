from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("jobs", "0016_save_result")]

    operations = [
        migrations.AlterField(
            "part", "stretches", models.PositiveIntegerField(db_column="stretches", default=0)
        ),
        migrations.RenameField("part", "stretches", "speed_samples"),
    ]
