from celery import Celery

celery_app = Celery("shop", broker="redis://broker.invalid")
