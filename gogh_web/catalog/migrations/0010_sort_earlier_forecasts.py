from django.db import migrations

MID_RUN = """
    UPDATE catalog_forecast SET before_start = FALSE WHERE EXISTS (
        SELECT 1 FROM jobs_attempt own JOIN jobs_attempt begun ON begun.job_id = own.job_id
        WHERE own.id = catalog_forecast.attempt_id
        AND begun.started_at < catalog_forecast.created_at
    )
"""
WITHIN_LIMIT = "UPDATE catalog_forecast SET power_w = power_limit_w WHERE power_w > power_limit_w"


class Migration(migrations.Migration):
    dependencies = [("catalog", "0009_quotes")]

    operations = [migrations.RunSQL([MID_RUN, WITHIN_LIMIT], migrations.RunSQL.noop)]
