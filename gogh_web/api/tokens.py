"""The routes /api/v1/tokens/, and for admins /api/v1/user-tokens/ and /api/v1/node-tokens/."""

from django.db.models import QuerySet
from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_view
from rest_framework import mixins, serializers, status, viewsets
from rest_framework.request import Request
from rest_framework.response import Response

from gogh_web.accounts.models import ApiToken
from gogh_web.api.authentication import IsAdmin, user_of
from gogh_web.cluster.models import Node
from gogh_web.operations import node_admin, user_admin


class TokenSerializer(serializers.ModelSerializer):
    class Meta:
        model = ApiToken
        fields = ["id", "name", "created_at"]
        read_only_fields = ["created_at"]


class NewTokenSerializer(TokenSerializer):
    token = serializers.SerializerMethodField(help_text="Shown this once.")

    class Meta(TokenSerializer.Meta):
        fields = [*TokenSerializer.Meta.fields, "token"]

    def get_token(self, token: ApiToken) -> str:
        return self.context["secret"]


class TokenViewSet(mixins.ListModelMixin, mixins.DestroyModelMixin, viewsets.GenericViewSet):
    """Your API tokens. Deleting one revokes it."""

    queryset = ApiToken.objects.none()
    serializer_class = TokenSerializer
    lookup_value_regex = "[0-9]+"

    def get_queryset(self) -> QuerySet[ApiToken]:
        return user_of(self.request).tokens.filter(revoked_at=None).order_by("pk")

    @extend_schema(responses={201: NewTokenSerializer})
    def create(self, request: Request) -> Response:
        wanted = TokenSerializer(data=request.data)
        wanted.is_valid(raise_exception=True)
        token, secret = ApiToken.issue(user_of(request), wanted.validated_data["name"])
        shown = NewTokenSerializer(token, context={"secret": secret})
        return Response(shown.data, status.HTTP_201_CREATED)

    def perform_destroy(self, instance: ApiToken) -> None:
        instance.revoke()


class UserTokenSerializer(serializers.ModelSerializer):
    """A token's name is for its owner alone."""

    user = serializers.CharField()

    class Meta:
        model = ApiToken
        fields = ["id", "user", "created_at"]


class NodeTokenSerializer(serializers.ModelSerializer):
    """`invited` says that it has an invitation which can still be used."""

    node = serializers.CharField(source="name")
    has_token = serializers.SerializerMethodField()
    invited = serializers.BooleanField(source="is_invited")

    class Meta:
        model = Node
        fields = ["node", "has_token", "invited", "last_seen_at"]

    def get_has_token(self, node: Node) -> bool:
        return bool(node.token_digest)


@extend_schema_view(list=extend_schema(parameters=[OpenApiParameter("user", str)]))
class UserTokenViewSet(mixins.ListModelMixin, mixins.DestroyModelMixin, viewsets.GenericViewSet):
    """Every user's API tokens, without their secrets. Deleting one revokes it. For admins."""

    permission_classes = [IsAdmin]
    queryset = ApiToken.objects.none()
    serializer_class = UserTokenSerializer
    lookup_value_regex = "[0-9]+"

    def get_queryset(self) -> QuerySet[ApiToken]:
        tokens, name = user_admin.usable_tokens(), self.request.query_params.get("user")
        return tokens.filter(user__username=name.replace("\0", "")) if name else tokens

    def perform_destroy(self, instance: ApiToken) -> None:
        user_admin.revoke_token(user_of(self.request), instance)


class NodeTokenViewSet(mixins.ListModelMixin, mixins.DestroyModelMixin, viewsets.GenericViewSet):
    """The nodes that have a token or an invitation. Deleting revokes both. For admins."""

    permission_classes = [IsAdmin]
    queryset = Node.objects.exclude(token_digest="", invitation_digest="").order_by("name")
    serializer_class = NodeTokenSerializer
    lookup_field = "name"
    lookup_value_regex = r"[^/\x00]+"

    def perform_destroy(self, instance: Node) -> None:
        node_admin.revoke(user_of(self.request), instance)
