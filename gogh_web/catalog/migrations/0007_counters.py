from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("catalog", "0006_variants"),
    ]

    operations = [
        migrations.AddField(
            model_name="catalogentry",
            name="series",
            field=models.IntegerField(null=True),
        ),
        migrations.AddField(
            model_name="forecast",
            name="series",
            field=models.IntegerField(null=True),
        ),
    ]
