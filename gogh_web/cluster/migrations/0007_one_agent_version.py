from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("cluster", "0006_lost_and_replaced_nodes")]

    operations = [migrations.RemoveField("node", "crowded_at")]
