%% Makes quorum queues the default, and converts classic queues, which are on one disk only.
-module(slotinit_classic).

-export([default_policies/0, keep_existing_types/0, set_defaults/0]).
-export([shared/0, protected/0, convert/0, convert_definitions/0, convert_command/0, declare_anew/2]).

-import(slotinit, [text/2]).

-define(USER, <<"slotinit">>).
-define(POLICY, <<"slotinit-no-delivery-limit">>).
%% Only one operator policy applies to a queue, and any of the user's own goes first.
-define(PRIORITY, -1000000).

%% The classic queues that belong to no one connection. rabbit_amqqueue:list/0 would leave out those
%% of a node that has stopped, which are the ones that its removal deletes.
-spec shared() -> [amqqueue:amqqueue()].
shared() ->
    [Q || Q <- rabbit_db_queue:get_all(), amqqueue:get_type(Q) =:= rabbit_classic_queue,
          amqqueue:get_exclusive_owner(Q) =:= none].

%% Those of them that a client has declared to last.
-spec lasting() -> [amqqueue:amqqueue()].
lasting() -> [Q || Q <- shared(), amqqueue:is_durable(Q), not amqqueue:is_auto_delete(Q)].

%% Those that slotinit reports, and does not delete.
-spec protected() -> [amqqueue:amqqueue()].
protected() ->
    case slotinit:setting(allows_classic) of
        true -> [];
        false -> lasting()
    end.

%% A quorum queue drops a message after 20 deliveries, which a classic queue never does. An operator
%% policy lifts that, and merges with a limit that the user has set. This is for new virtual hosts.
-spec default_policies() -> [{operator, list()}].
default_policies() -> [{operator, [{?POLICY, [{<<"delivery_limit">>, -1}]}]}].

%% A client that declares a classic queue again is refused once the default type is quorum. So a
%% virtual host that has such queues from before keeps its type until they are converted.
-spec keep_existing_types() -> [ok].
keep_existing_types() ->
    [set_type(VHost, <<"classic">>) || VHost <- hosts_with_classic_queues(), type(VHost) =:= undefined].

%% The type is saved in each virtual host, so that it also holds on a node with an older slotinit.
-spec set_defaults() -> ok.
set_defaults() ->
    Unconverted = hosts_with_classic_queues(),
    IsDefault = rabbit_queue_type:default() =:= rabbit_quorum_queue,
    lists:foreach(
        fun(VHost) ->
            IsDue = case type(VHost) of
                undefined -> true;
                <<"classic">> -> not (slotinit:setting(allows_classic) orelse lists:member(VHost, Unconverted));
                _ -> false
            end,
            [set_type(VHost, <<"quorum">>) || IsDefault, IsDue],
            lift_delivery_limit(VHost)
        end,
        rabbit_vhost:list_names()).

-spec hosts_with_classic_queues() -> [binary()].
hosts_with_classic_queues() -> lists:usort([amqqueue:get_vhost(Q) || Q <- lasting()]).

%% Some releases export and import the word in place of no type.
-spec type(binary()) -> binary() | undefined.
type(VHost) ->
    case vhost:get_default_queue_type(rabbit_vhost:lookup(VHost)) of
        <<"undefined">> -> undefined;
        Type -> Type
    end.

-spec set_type(binary(), binary()) -> ok.
set_type(VHost, Type) ->
    ok = rabbit_vhost:update_metadata(VHost, #{default_queue_type => Type}, ?USER),
    logger:notice("slotinit: new queues in vhost '~ts' are ~s queues", [VHost, Type]).

-spec lift_delivery_limit(binary()) -> ok.
lift_delivery_limit(VHost) ->
    Policy = rabbit_policy:lookup_op(VHost, ?POLICY),
    case is_list(Policy) andalso proplists:get_value(priority, Policy) =:= ?PRIORITY of
        true -> ok;
        false ->
            Definition = [{<<"delivery-limit">>, -1}],
            ok = rabbit_policy:set_op(VHost, ?POLICY, <<".*">>, Definition, ?PRIORITY, <<"quorum_queues">>, ?USER)
    end.

-spec convert_command() -> string().
convert_command() -> "rabbitmqctl eval 'slotinit:convert().'".

%% A founder's classic queues come from the user's definitions. They are empty, and no client is in yet.
-spec convert_definitions() -> [ok].
convert_definitions() ->
    [logger:notice("slotinit: ~ts ~ts", [slotinit_replicas:name(Q), convert(Q)]) || Q <- protected()].

%% An operator's command. It says for each classic queue what became of it.
-spec convert() -> [binary()].
convert() ->
    Lines = [text("~ts ~ts", [slotinit_replicas:name(Q), convert(Q)]) || Q <- lasting()],
    set_defaults(),
    Lines.

%% While the queue is away, the engine would confirm a message for it and drop it. So no client may
%% be connected.
-spec convert(amqqueue:amqqueue()) -> binary().
convert(Q) ->
    Connections = rabbit_connection_tracking:list(amqqueue:get_vhost(Q)),
    case {classic_arguments(Q), rabbit_amqqueue:info(Q, [messages])} of
        {[_ | _] = Names, _} ->
            text("stays: a quorum queue cannot have ~ts.", [lists:join(", ", Names)]);
        {[], [{messages, Count}]} when not is_integer(Count) ->
            <<"stays: its member does not run.">>;
        {[], [{messages, Count}]} when Count > 0 ->
            text("stays: let its consumers take its ~b messages first.", [Count]);
        _ when Connections =/= [] ->
            <<"stays: stop the clients of its virtual host first.">>;
        _ ->
            declare_anew(Q, fun() -> {ok, 0} = rabbit_amqqueue:delete(Q, true, true, ?USER) end),
            <<"is a quorum queue now.">>
    end.

-spec classic_arguments(amqqueue:amqqueue()) -> [binary()].
classic_arguments(Q) ->
    Known = fun(Type) -> maps:get(queue_arguments, Type:capabilities()) end,
    Only = Known(rabbit_classic_queue) -- Known(rabbit_quorum_queue),
    [Name || {Name, _, Value} <- amqqueue:get_arguments(Q),
             lists:member(Name, Only) orelse Value =:= <<"reject-publish-dlx">>].

%% Deletes a queue by that function, and declares it again with its arguments and bindings. A classic
%% queue becomes a quorum queue if it can.
-spec declare_anew(amqqueue:amqqueue(), fun(() -> term())) -> ok.
declare_anew(Q, Delete) ->
    Name = amqqueue:get_name(Q),
    {IsDurable, IsAutoDelete} = {amqqueue:is_durable(Q), amqqueue:is_auto_delete(Q)},
    Type = case amqqueue:get_type(Q) of
        rabbit_stream_queue -> <<"stream">>;
        rabbit_quorum_queue -> <<"quorum">>;
        rabbit_classic_queue ->
            case IsDurable andalso not IsAutoDelete andalso classic_arguments(Q) =:= [] of
                true -> <<"quorum">>;
                false -> <<"classic">>
            end
    end,
    Arguments = rabbit_misc:set_table_value(amqqueue:get_arguments(Q), <<"x-queue-type">>, longstr, Type),
    Bindings = [{Binding, exchange(Source)}
                || {binding, {resource, _, _, Exchange} = Source, _, _, _} = Binding
                       <- rabbit_binding:list_for_destination(Name),
                   Exchange =/= <<>>],
    Delete(),
    {new, _} = rabbit_amqqueue:declare(Name, IsDurable, IsAutoDelete, Arguments, none, ?USER),
    lists:foreach(
        fun({Binding, Exchange}) ->
            %% An exchange that deletes itself has gone with its last binding.
            [apply(rabbit_exchange, declare, Exchange ++ [?USER]) || not rabbit_exchange:exists(hd(Exchange))],
            ok = rabbit_binding:add(Binding, ?USER)
        end,
        Bindings).

%% The values that declare this exchange.
-spec exchange(rabbit_types:exchange_name()) -> [term()].
exchange(Name) ->
    {ok, Exchange} = rabbit_exchange:lookup(Name),
    Items = rabbit_exchange:info(Exchange, [type, durable, auto_delete, internal, arguments]),
    [Name | [Value || {_, Value} <- Items]].
